// Frame-sized places outside managed memory, and the recycling of their huge pages.
#pragma once

#include <set>
#include <vector>

#include "core/budget.h"
#include "core/host/numa.h"
#include "core/mutex.h"
#include "core/pool/pool.h"
#include "core/sys/memory.h"
#include "uffd/backend/fault_backend.h"

namespace memx {

/// Frames are decoded in slots and moved out to them, and pool segments live in them, so the page
/// of an evicted frame serves the next load or segment without being freed and cleared.
/// Charges the budget for spare pages and segments; other takers charge for themselves.
/// Thread-safe; calls nothing that takes a lock, but the back end.
class FrameSlots final : public SegmentSource {
 public:
  enum class State {
    /// Holds a page with any contents.
    kSpare,
    kEmpty,
    /// Empty, and used for single pages: its page table would split a huge page.
    kWindow,
  };

  FrameSlots(FaultBackend& backend, const Numa& numa, Budget& budget);

  /// Under `ulimit -v`, maps a few slots now: without any, nothing could be stored once the program
  /// had used up its addresses.
  void secure_addresses(Node node);

  /// For kSpare, an empty slot if there is no spare one. Null if addresses have run out.
  std::byte* take(State state, Node node);
  void give(std::byte* slot, State state, Node node);

  /// Frees a spare page if the budget has no other room for one more, of the reserve.
  void make_room_for_page() {
    const MutexLock lock(mutex_);
    make_room_for_new_page();
  }

  bool has_spare(Node node) const;
  size_t spare_count() const;
  /// The frames of the reserve that decoders are using just now, and have charged for. They keep
  /// this count.
  std::atomic<size_t> drawn_from_reserve = 0;
  /// Frees spare pages until `keep` are left, those of `favoured` last. Returns the bytes freed.
  uint64_t trim(size_t keep, Node favoured = {});

  /// Frees the spare pages. Those in use are about to be shared, so they will not be recycled.
  void before_fork();
  /// After mlockall().
  void unlock_arenas();

  std::byte* take_segment(Node node) override;
  void return_segment(std::byte* segment, Node node) override;
  /// The pool was refused a segment, and has returned none since.
  bool out_of_segments() const { return out_of_segments_; }

 private:
  static constexpr size_t kSlotsPerArena = 64;
  using Stack = std::vector<std::byte*>;

  Stack& stack(State state, Node node) MEMX_REQUIRES(mutex_) {
    return stacks_[static_cast<size_t>(node)][static_cast<size_t>(state)];
  }
  Status grow(Node node, uint64_t count) MEMX_REQUIRES(mutex_);
  void make_room_for_new_page() MEMX_REQUIRES(mutex_);

  FaultBackend& backend_;
  const Numa& numa_;
  Budget& budget_;
  mutable Mutex mutex_;
  std::vector<sys::Mapping> arenas_ MEMX_GUARDED_BY(mutex_);
  std::vector<std::array<Stack, 3>> stacks_ MEMX_GUARDED_BY(mutex_);
  std::set<std::byte*> shared_ MEMX_GUARDED_BY(mutex_);
  size_t slot_count_ MEMX_GUARDED_BY(mutex_) = 0;
  std::atomic<size_t> spare_count_ = 0;
  std::atomic<bool> out_of_segments_ = false;
};

}  // namespace memx
