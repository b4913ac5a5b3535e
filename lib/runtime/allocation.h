// One allocation: its pages, their flags, and its part in the accounts.
#pragma once

#include <functional>

#include "lib/runtime/context.h"
#include "lib/runtime/descriptor.h"
#include "lib/runtime/flag_map.h"
#include "lib/runtime/heap.h"

namespace memx::runtime {

/// Its memory and addresses go with the last reference, not at free(). A call that races with a
/// free therefore works on this allocation to the end, and never on a later one in its place.
///
/// Pages are numbered from the allocation's start. Thread-safe.
class Allocation : public std::enable_shared_from_this<Allocation> {
 public:
  struct Request {
    /// May be null.
    std::shared_ptr<Context> owner;
    uint64_t size = 0;
    uint64_t alignment = kPageSize;
    std::optional<TensorDesc> tensor = {};
    /// Bytes of the owner's that the allocation will take the place of.
    uint64_t replaced = 0;
  };

  /// Usable memory without flags, which callers cannot find and no gauge counts until publish().
  /// Starts the runtime.
  static Result<std::shared_ptr<Allocation>> create(Request request);
  Allocation(std::shared_ptr<Heap> heap, Request request);
  Allocation(const Allocation&) = delete;
  ~Allocation();

  /// Frees `replaced`, if given, in the same step of the accounts, and takes over its window.
  Status publish(Allocation* replaced = nullptr);
  /// Does nothing the second time.
  void free();
  bool freed() const { return state_ == State::kFreed; }

  Heap& heap() const { return *heap_; }
  Space& space() const { return heap_->space(); }
  const std::shared_ptr<Context>& owner() const { return owner_; }
  const std::optional<TensorDesc>& tensor() const { return tensor_; }
  uint32_t role() const { return tensor_ ? tensor_->role : uint32_t{MEMX_TENSOR_ROLE_UNKNOWN}; }
  std::byte* data() const { return space().data() + in_heap_.first * kPageSize; }
  uint64_t size() const { return size_; }
  /// Beyond size() for an address on either side.
  uint64_t offset_of(const void* address) const;

  PageRange pages() const { return {0, in_heap_.count}; }
  /// The requested bytes that lie in `pages`.
  uint64_t bytes_in(PageRange pages) const;
  /// As space() numbers them.
  PageRange in_heap() const { return in_heap_; }
  PageRange in_heap(PageRange pages) const { return {in_heap_.first + pages.first, pages.count}; }

  /// Gives a page its contents before publish(). It stays compressed if it can.
  Status adopt(uint64_t page, EncodedPage stored, Space::Origin origin) const;

  std::vector<FlagMap::Run> flags(PageRange pages) const;
  /// Pins and restores the pages, or unpins them, as the flags say.
  Status set_flags(PageRange pages, uint32_t flags);
  /// Replaces each page's flags with a function of them, which must not add a pin.
  void relax_flags(PageRange pages, const std::function<uint32_t(uint32_t)>& change);

 private:
  enum class State { kDraft, kLive, kFreed };

  /// `heir` is the allocation that takes its place, if any.
  Usage withdraw(Allocation* heir);
  // These need mutex_.
  void change_flags(PageRange pages, const std::function<uint32_t(uint32_t)>& change);
  Usage count_flags(PageRange pages, uint32_t flags, bool adding) const;
  Usage count_all(bool adding) const;

  const std::shared_ptr<Heap> heap_;
  const std::shared_ptr<Context> owner_;
  const uint64_t size_;
  const std::optional<TensorDesc> tensor_;
  /// Set once, by create().
  PageRange in_heap_;
  /// The owner's quota that is set aside until publish().
  std::optional<uint64_t> reserved_;

  /// Guards what follows. Held while the pager pins, so that its pins always match the flags.
  mutable std::mutex mutex_;
  /// The gauges include this allocation and its flags exactly while it is kLive.
  std::atomic<State> state_ = State::kDraft;
  FlagMap flags_;
};

}  // namespace memx::runtime
