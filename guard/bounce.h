// Ordinary memory that stands in for managed memory during a system call. All of it is
// async-signal-safe, and keeps errno.
#pragma once

#include <cstring>

#include "uffd/space.h"

namespace memx::guard {

inline bool is_managed(const void* address) { return Space::all.find(address) != nullptr; }

inline bool is_read_only(const void* address) {
  const Space* space = Space::all.find(address);
  return space != nullptr && !space->writable();
}

/// Aligned for O_DIRECT. It takes memory only where it is written.
class Bounce {
 public:
  /// Up to this size, a few are kept for the next call.
  static constexpr size_t kSmall = 256 * kKiB;

  enum class Use {
    kForTheCall,
    /// The kernel goes on reading the pages, so they must not be used again.
    kLent,
  };

  Bounce() = default;
  explicit Bounce(size_t size, Use use = Use::kForTheCall);
  Bounce(const Bounce&) = delete;
  ~Bounce();

  /// Null if there are no addresses for it.
  std::byte* data() const { return data_; }

 private:
  MutableBytes mapping_;
  std::byte* data_ = nullptr;
  bool reusable_ = false;
};

/// For an argument that the kernel takes whole, such as an address: a copy if it is managed, and
/// else the argument itself. Unless it is const, the copy is written back at the end; for a
/// read-only model there is null, so that the call fails.
template <class T>
class Staged {
 public:
  Staged(T* argument, size_t size)
      : argument_(std::is_const_v<T> || !is_read_only(argument) ? argument : nullptr),
        size_(size),
        copy_(size > 0 && is_managed(argument_) ? Bounce(size) : Bounce()) {
    if (copy_.data() != nullptr) std::memcpy(copy_.data(), argument, size);
  }
  Staged(const Staged&) = delete;
  ~Staged() {
    if constexpr (!std::is_const_v<T>) {
      if (copy_.data() != nullptr) std::memcpy(argument_, copy_.data(), size_);
    }
  }

  T* get() const {
    return copy_.data() != nullptr ? reinterpret_cast<T*>(copy_.data()) : argument_;
  }

 private:
  T* const argument_;
  const size_t size_;
  const Bounce copy_;
};

}  // namespace memx::guard
