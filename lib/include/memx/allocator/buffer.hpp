// The owning handle. Part of <memx/allocator.hpp>.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "memx/allocator/block_store.hpp"

namespace memx {

/// Elements of T in an Allocator's memory; Buffer<> is raw bytes. A block is freed when the last
/// Buffer into it goes, which may be after its Allocator, and there is no other way to free it.
///
/// As with a pointer, const protects the handle and not the elements. An operation that is refused
/// throws a std::logic_error and changes nothing. Different Buffers may be used by different
/// threads, also when they are parts of one block.
template <class T = std::byte>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T> && std::is_same_v<T, std::remove_cv_t<T>>,
                "elements are copied as bytes and never constructed");

 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    data_ = std::exchange(other.data_, nullptr);
    size_ = std::exchange(other.size_, 0);
    block_ = std::exchange(other.block_, nullptr);
    return *this;
  }

  std::size_t size() const noexcept { return size_; }
  std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
  bool empty() const noexcept { return size_ == 0; }

  /// Null if empty. May be a device's address.
  T* data() const noexcept { return data_; }

  /// The largest power of two that divides the address; 0 if empty.
  std::size_t alignment() const noexcept { return address() & -address(); }

  bool host_accessible() const noexcept { return empty() || backend().host_accessible(); }

  /// Valid while a Buffer owns the elements.
  std::span<T> span() const& {
    if (!host_accessible()) throw std::logic_error("this memory is not the host's; use copy_to()");
    return {data_, size_};
  }
  void span() const&& = delete;

  bool contains(const void* pointer) const noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer) - address() < size_bytes();
  }

  template <class U>
  bool overlaps(const Buffer<U>& other) const noexcept {
    // Addresses of different back ends cannot be compared.
    return block_ == other.block_ && (contains(other.data_) || other.contains(data_));
  }

  // ---- Cutting and joining: no element is touched ----

  /// A second owner of `count` elements from `first`.
  [[nodiscard]] Buffer slice(std::size_t first, std::size_t count) const {
    if (first > size_ || count > size_ - first) {
      throw std::out_of_range(std::to_string(count) + " elements from " + std::to_string(first) +
                              " are not inside a buffer of " + std::to_string(size_));
    }
    return count == 0 ? Buffer() : Buffer(block_, data_ + first, count);
  }

  /// The first `count` elements and the rest. Leaves this Buffer empty.
  [[nodiscard]] std::pair<Buffer, Buffer> split(std::size_t count) && {
    std::pair<Buffer, Buffer> parts{slice(0, count), slice(count, size_ - count)};
    *this = {};
    return parts;
  }

  /// Whether `next` starts where this ends, in the same block, or one of them is empty.
  bool can_merge(const Buffer& next) const noexcept {
    return empty() || next.empty() || (block_ == next.block_ && data_ + size_ == next.data_);
  }

  /// Grows by `next`, and leaves that empty.
  void merge(Buffer&& next) {
    if (!can_merge(next)) throw std::invalid_argument("only neighbours in one block can be merged");
    if (empty()) {
      *this = std::move(next);
    } else {
      size_ += next.size_;
      next = {};
    }
  }

  /// The same bytes as elements of U, for which their address and size must suit. Leaves this
  /// Buffer empty.
  template <class U>
  [[nodiscard]] Buffer<U> as() && {
    if (address() % alignof(U) != 0 || size_bytes() % sizeof(U) != 0) {
      throw std::invalid_argument(std::to_string(size_bytes()) + " bytes aligned to " +
                                  std::to_string(alignment()) + " are not elements of " +
                                  std::to_string(sizeof(U)) + " bytes aligned to " +
                                  std::to_string(alignof(U)));
    }
    Buffer<U> result(block_, data_, size_bytes() / sizeof(U));
    *this = {};
    return result;
  }

  // ---- Contents: for any back end. Both sides of a copy have the same size. ----

  void fill(T value) const {
    if (!empty()) backend().fill(data_, size_bytes(), std::as_bytes(std::span(&value, 1)));
  }

  void copy_from(std::span<const T> from) const {
    check_same_size(from.size());
    if (!empty()) backend().copy(data_, from.data(), size_bytes());
  }

  /// `from` may belong to any Allocator, but must not overlap this.
  void copy_from(const Buffer& from) const {
    check_same_size(from.size_);
    if (overlaps(from)) throw std::invalid_argument("cannot copy between overlapping buffers");
    if (empty()) return;
    if (from.host_accessible() || &from.backend() == &backend()) {
      backend().copy(data_, from.data_, size_bytes());
    } else if (host_accessible()) {
      from.backend().copy(data_, from.data_, size_bytes());
    } else {
      copy_through_host(from);
    }
  }

  void copy_to(std::span<T> to) const {
    check_same_size(to.size());
    if (!empty()) backend().copy(to.data(), data_, size_bytes());
  }

  std::vector<T> to_vector() const {
    std::vector<T> values(size_);
    copy_to(values);
    return values;
  }

 private:
  template <class>
  friend class Buffer;
  friend class Allocator;

  Buffer(std::shared_ptr<detail::Block> block, void* data, std::size_t size) noexcept
      : block_(std::move(block)), data_(static_cast<T*>(data)), size_(size) {}

  std::uintptr_t address() const noexcept { return reinterpret_cast<std::uintptr_t>(data_); }
  Backend& backend() const noexcept { return block_->store->backend(); }

  void check_same_size(std::size_t other) const {
    if (other == size_) return;
    throw std::invalid_argument("cannot copy between " + std::to_string(size_) + " elements and " +
                                std::to_string(other) + "; slice the longer side");
  }

  void copy_through_host(const Buffer& from) const {
    std::vector<std::byte> stage(std::min(size_bytes(), std::size_t{1} << 20));
    for (std::size_t done = 0; done < size_bytes(); done += stage.size()) {
      const std::size_t step = std::min(stage.size(), size_bytes() - done);
      from.backend().copy(stage.data(), reinterpret_cast<std::byte*>(from.data_) + done, step);
      backend().copy(reinterpret_cast<std::byte*>(data_) + done, stage.data(), step);
    }
  }

  // All null and 0 together.
  std::shared_ptr<detail::Block> block_;
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace memx
