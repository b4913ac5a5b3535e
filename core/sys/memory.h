// Anonymous memory, straight from the kernel.
#pragma once

#include "core/status.h"
#include "core/units.h"

namespace memx::sys {

/// Owns private anonymous addresses. They use memory only once touched, even under mlockall, and
/// are left out of core dumps.
class Mapping {
 public:
  enum class Access { kNone, kReadWrite };

  /// `size` and `alignment` (a power of two) are rounded up to the kernel's page size.
  static Result<Mapping> create(size_t size, size_t alignment = kDiskBlock,
                                Access access = Access::kReadWrite);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }
  MutableBytes bytes() const { return bytes_; }
  /// For addresses that have been moved away, or that a forked child did not get.
  void forget() { bytes_ = {}; }

 private:
  explicit Mapping(MutableBytes bytes) : bytes_(bytes) {}
  MutableBytes bytes_;
};

size_t kernel_page_size();

/// Makes a range that was mapped with Access::kNone readable and writable.
Status open_access(MutableBytes range);

/// Makes a range read-only or inaccessible. False if the kernel has no room for another mapping.
bool set_readable(MutableBytes range, bool readable);

/// Gives the memory back to the kernel, also if it is locked. The range then reads as zeros.
void discard(MutableBytes range);
/// Whether discarding all of an aligned frame lets it have a huge page again, as from Linux 6.14.
bool discard_frees_page_tables();
/// At vm.max_map_count the kernel cannot cut a hole. The addresses are then lost, but no memory.
void unmap(MutableBytes range);

/// Exempts the range from an earlier mlockall().
void unlock(MutableBytes range);

/// Backs the range with huge pages where the kernel has them, or never.
void use_huge_pages(MutableBytes range, bool huge);

/// Maps the pages of a readable range now.
void populate(MutableBytes range);
/// Makes an aligned frame one huge page, mapped as such. False before Linux 6.1, or if there is
/// none.
bool collapse(MutableBytes frame);

/// A dump visits every page of a mapping, present or not, which takes a minute for a terabyte.
/// Mappings merge only if they agree in this.
void keep_from_core_dumps(MutableBytes range);

/// Splits the huge page that `part` lies in. Discarding part of an unsplit one frees nothing.
void split_huge_page(MutableBytes part);

/// Leaves the range out of forked children, which direct I/O and UFFDIO_MOVE both need.
Status keep_from_children(MutableBytes range);
Status give_to_children(MutableBytes range);

/// In a forked child: makes a range inaccessible, whether it was inherited or not.
void block_addresses(MutableBytes range);

}  // namespace memx::sys
