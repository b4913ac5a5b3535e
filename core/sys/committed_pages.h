// Memory for the application's own use, as malloc would map it.
#pragma once

#include "core/status.h"
#include "core/units.h"

namespace memx::sys {

/// Owns readable and writable private pages. Unlike a Mapping they count towards the kernel's
/// overcommit limit, so an impossible size fails here and not at a later touch. Not thread-safe.
class CommittedPages {
 public:
  /// `size` is a positive multiple of the kernel's page size. Whole frames get huge pages.
  static Result<CommittedPages> create(size_t size);

  CommittedPages() = default;
  CommittedPages(CommittedPages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  CommittedPages& operator=(CommittedPages&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~CommittedPages();

  /// Gives back what lies beyond `size`, a multiple of the kernel's page size.
  void shrink(size_t size);

  size_t size() const { return bytes_.size(); }
  MutableBytes bytes() const { return bytes_; }

 private:
  explicit CommittedPages(MutableBytes bytes) : bytes_(bytes) {}
  MutableBytes bytes_;
};

/// The machine's RAM, whatever the cgroup allows.
uint64_t physical_memory();

}  // namespace memx::sys
