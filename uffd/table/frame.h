// The pager's record of 2 MiB of managed memory.
#pragma once

#include <array>
#include <list>
#include <memory>
#include <vector>

#include "core/clock.h"
#include "core/commons/commons.h"
#include "core/pool/pool.h"
#include "uffd/policy/eviction_bars.h"
#include "uffd/policy/keep_policy.h"
#include "uffd/table/lock.h"
#include "uffd/table/page_mask.h"

namespace memx {

class Frame;
class Region;
struct Reader;

template <class T>
using PerPage = std::array<T, kPagesPerFrame>;

/// A frame with present pages is in one of these.
enum class FrameQueue : uint8_t {
  /// Model frames that KeepPolicy keeps.
  kKept,
  /// In the ring, used.
  kPassing,
  /// In the ring, loaded in advance.
  kAhead,
  /// Heap frames, by their latest fault.
  kRecent,
  /// Model frames with a hold or only small() pages; heap frames with only pinned or held pages.
  kGuarded,
  kNone,
};

// What a frame carries for others. Only its owner can read each of these.

class Filing {
  friend class Accounts;

  FrameQueue queue_ = FrameQueue::kNone;
  bool kept_ = false;
  /// How often read-ahead had been doubted when the frame was last freshened.
  uint32_t doubts_ = 0;
  std::list<Frame*>::iterator position_;
  std::optional<std::list<Frame*>::iterator> among_dormant_;
  uint64_t load_number_ = 0;
  /// What the sums include for this frame.
  uint64_t resident_bytes_ = 0, held_bytes_ = 0, table_bytes_ = 0, stored_pages_ = 0;
};

class SweepNotes {
  friend class IdleSweep;

  /// Came straight back after the idle sweep took it.
  PageMask bounced_;
  Time due_ = Time::max();
  Time compressed_at_, stamped_at_, bounced_until_;
  uint8_t bounces_ = 0;
  bool written_ = false;
};

class Visitors {
  friend class FrameTable;
  friend class Readers;
  friend class Stalls;

  /// Once for each of a reader's latest faults that was here.
  std::vector<const Reader*> readers_;
  /// When each of the threads faulted that are to be woken when the claim ends.
  std::vector<Time> stalled_;
  /// The calls that wait for the same.
  mutable Sleepers callers_;
};

/// A page's bytes are in memory if it is present; else in its blob; else in the file; else zeros.
/// A present page of writable memory that also has a blob or is in the file is stamped, and that
/// copy is still good exactly if the page still has that checksum. audit() has all the rules.
///
/// Work that takes long runs without the mutex, under a claim on the frame (FrameTable::claim).
/// Only the claimant changes the frame's page tables, owned blobs and stamps. After a move that
/// needs no claim, Accounts::refile() brings the sums up to date; the end of a claim does so
/// itself.
class Frame : public KeepPolicy::Entry {
 public:
  Frame(Region& owner, uint32_t frame_index, std::byte* start, uint32_t rank_number,
        PageMask in_file)
      : Entry(rank_number), region(owner), index(frame_index), address(start) {
    pages_.in_file = in_file;
  }

  /// How a model's frame was last used. A row or a small tensor that is looked up does not count.
  enum class Use : uint8_t {
    kNone,
    kPointer,
    /// A product is about to.
    kExpected,
    kProduct,
  };

  Region& region;
  const uint32_t index;
  std::byte* const address;
  uint64_t first_page() const { return uint64_t{index} * kPagesPerFrame; }
  MutableBytes bytes() const { return {address, kFrameSize}; }

  PageMask present() const MEMX_LOCKED { return pages_.present; }
  /// Has a blob.
  PageMask stored() const MEMX_LOCKED { return pages_.stored; }
  /// Not known to differ from the model's file.
  PageMask in_file() const MEMX_LOCKED { return pages_.in_file; }
  PageMask stamped() const MEMX_LOCKED { return pages_.stamped; }
  PageMask pinned() const MEMX_LOCKED { return pages_.pinned; }
  PageMask held() const MEMX_LOCKED { return pages_.held; }
  /// One of its holds is from Space::lock().
  PageMask locked() const MEMX_LOCKED { return pages_.locked; }
  /// Damaged, and marked so in the page tables.
  PageMask poisoned() const MEMX_LOCKED { return pages_.poisoned; }
  /// Its latest load failed.
  PageMask suspect() const MEMX_LOCKED { return pages_.suspect; }
  /// Write-protected to learn whether it is idle.
  PageMask watched() const MEMX_LOCKED { return pages_.watched; }
  /// Would not compress, and is not known to have changed since.
  PageMask stubborn() const MEMX_LOCKED { return pages_.stubborn; }
  /// Restored on request, and not yet seen in use.
  PageMask prefetched() const MEMX_LOCKED { return pages_.prefetched; }
  /// Waits for Space::compress_later().
  PageMask sealing() const MEMX_LOCKED { return pages_.sealing; }
  /// Taken by Space::sleep().
  PageMask slept() const MEMX_LOCKED { return pages_.slept; }
  /// Present since a fork. The kernel would not move it, even once the other process has gone.
  PageMask shared() const MEMX_LOCKED { return pages_.shared; }

  /// Those of small tensors, which stay resident while the matrices around them are multiplied.
  PageMask small() const MEMX_LOCKED { return pages_.small; }

  PageMask has_copy() const MEMX_LOCKED { return stored() | in_file(); }
  PageMask restorable() const MEMX_LOCKED { return has_copy() - present() - poisoned(); }
  PageMask evictable() const MEMX_LOCKED { return present() - held(); }
  /// Blobs that only save reading the file. They may be dropped under another's claim.
  PageMask cached() const MEMX_LOCKED { return stored() & in_file(); }
  BlobId blob(size_t page) const MEMX_LOCKED { return (*blobs_)[page]; }
  /// Of stored pages, in page order.
  std::vector<BlobId> blobs(PageMask pages) const MEMX_LOCKED;

  bool busy() const MEMX_LOCKED { return busy_; }
  /// The slot where all pages wait, present but unmapped, so that their next touch is seen.
  std::byte* parked_in() const MEMX_LOCKED { return parked_in_; }
  /// They wait in that slot, or in the chunk of loan().
  bool parked() const MEMX_LOCKED { return parked_in_ != nullptr || loan_waits_; }
  /// The chunk of the model's commons that all pages are in. They have no stamps then.
  const Commons::Hold* loan() const MEMX_LOCKED { return loan_.get(); }
  /// Its loan was ended for a writer or a device, which may still be at work.
  bool wants_copy() const MEMX_LOCKED { return wants_copy_; }
  /// It may have had a loan() at some time.
  bool was_lent() const MEMX_LOCKED { return was_lent_; }
  bool mapped() const MEMX_LOCKED { return present().full() && !parked(); }
  /// The load in progress is to end with the frame parked.
  bool to_park() const MEMX_LOCKED { return to_park_; }
  /// One huge page, which is worth recycling.
  bool huge() const MEMX_LOCKED { return huge_; }
  /// Since it was last one huge page. For the claimant, who needs no mutex for this.
  bool had_small_pages() const { return had_small_pages_; }
  /// Loaded in advance, and not yet known to have been used.
  bool ahead() const MEMX_LOCKED { return ahead_; }
  /// Heap memory that goes through the ring.
  bool passing() const MEMX_LOCKED { return passing_; }
  Use use() const MEMX_LOCKED { return use_; }
  bool for_products() const MEMX_LOCKED { return use_ >= Use::kExpected; }
  /// Pointers and products take turns in it. It stays with the pointers, or neither would keep it.
  bool is_mixed() const MEMX_LOCKED { return turns_ >= 4; }
  /// If it is packed(): the pool has it, or is to, in the smallest form and not the fastest.
  bool dense() const MEMX_LOCKED { return dense_; }
  Node node() const MEMX_LOCKED { return node_; }
  /// The latest time at which all of it could be used without a fault; Time::max() while it can.
  Time mapped_until() const MEMX_LOCKED { return mapped() ? Time::max() : mapped_until_; }
  Time loaded_at() const MEMX_LOCKED { return loaded_at_; }
  /// Eviction leaves it alone until then, after a device refused to let go of it.
  Time retry_at() const MEMX_LOCKED { return barred_until_ ? *barred_until_ : Time(); }
  /// The idle sweep leaves prefetched pages alone until then.
  Time prefetched_until() const MEMX_LOCKED { return prefetched_until_; }

  // Moves for the claimant.

  struct Arrival {
    PageMask loaded, failed, stamped, poisoned;
    std::byte* parked_in;
    bool huge;
    Time time;
  };
  struct Departure {
    /// Pages that have left, and those that were tried and stay.
    PageMask gone, staying;
    /// Those that stay are write-protected.
    bool watched;
    bool huge;
  };

  /// `node` counts only if no page is present.
  void begin_load(Node node, bool ahead) MEMX_LOCKED;
  void plan_to_park() MEMX_LOCKED;
  void end_load(const Arrival& arrival) MEMX_LOCKED;
  /// The pages were found to have been written, and have no blobs.
  void part_from_file(PageMask pages) MEMX_LOCKED;
  void end_eviction(const Departure& departure) MEMX_LOCKED;
  void bar_eviction(EvictionBars::Bar bar) MEMX_LOCKED { barred_until_ = std::move(bar); }
  void park(std::byte* slot) MEMX_LOCKED;
  void unpark(bool huge) MEMX_LOCKED;
  void mark_wants_copy() MEMX_LOCKED { wants_copy_ = true; }
  void mark_lent() MEMX_LOCKED { was_lent_ = true; }
  /// All pages are present. With `parked`, the chunk is not mapped yet.
  void begin_loan(std::unique_ptr<const Commons::Hold> chunk, bool parked) MEMX_LOCKED;
  /// If the pages `stay`, they are private from now on.
  std::unique_ptr<const Commons::Hold> end_loan(bool stay, bool huge) MEMX_LOCKED;
  void watch(PageMask pages) MEMX_LOCKED;
  /// All pages may be written again.
  void unwatch() MEMX_LOCKED;
  /// The claimant may use these without the mutex, until its claim ends.
  PerPage<uint64_t>& open_stamps() MEMX_LOCKED;
  void stamp(PageMask pages) MEMX_LOCKED;
  void unstamp(PageMask pages) MEMX_LOCKED;
  /// The pages, which have no blobs, are as if they had never been touched or held. Pins stay.
  void erase(PageMask pages) MEMX_LOCKED;

  // Moves for a frame without a claim.

  void set_passing(bool passing) MEMX_LOCKED;
  void pin(PageMask pages) MEMX_LOCKED;
  /// Holds nest.
  void hold(PageMask pages) MEMX_LOCKED;
  void split_huge_page() MEMX_LOCKED;
  void mark_slept(PageMask pages) MEMX_LOCKED;
  void share_with_child() MEMX_LOCKED;
  /// Returns the pages that were poisoned.
  PageMask forget_poison() MEMX_LOCKED;

  // Moves for any time.

  /// A thread wants the frame that is being loaded.
  void cancel_parking() MEMX_LOCKED { to_park_ = false; }
  /// Returns whether it was ahead().
  bool mark_used() MEMX_LOCKED { return std::exchange(ahead_, false); }
  void set_use(Use use) MEMX_LOCKED {
    use_ = use;
    if (use == Use::kPointer) pages_.small = {};
  }
  /// For is_mixed(): it was loaded for a pointer after a product; it was multiplied once more.
  void note_pointer() MEMX_LOCKED { turns_ = static_cast<uint8_t>(std::min(turns_ + 2, 8)); }
  void note_product() MEMX_LOCKED { turns_ = static_cast<uint8_t>(std::max(turns_ - 1, 0)); }
  void set_dense(bool dense) MEMX_LOCKED { dense_ = dense; }
  void mark_small(PageMask pages) MEMX_LOCKED { pages_.small |= pages; }
  void unpin(PageMask pages) MEMX_LOCKED { pages_.pinned -= pages; }
  /// Returns the pages whose last hold has ended.
  PageMask release_holds(PageMask pages) MEMX_LOCKED;
  /// These change only what one hold of each page is called.
  void mark_locked(PageMask pages) MEMX_LOCKED { pages_.locked |= pages & held(); }
  void unmark_locked(PageMask pages) MEMX_LOCKED { pages_.locked -= pages; }
  void mark_prefetched(PageMask pages, Time until) MEMX_LOCKED;
  /// Returns how many were prefetched().
  size_t mark_accessed(PageMask pages) MEMX_LOCKED;
  void begin_sealing(PageMask pages) MEMX_LOCKED { pages_.sealing |= pages; }
  void end_sealing(PageMask pages) MEMX_LOCKED { pages_.sealing -= pages; }

  // Moves for Accounts, which counts what they change.

  /// The blobs are in page order.
  void attach_blobs(PageMask pages, std::span<const Pool::Stored> blobs) MEMX_LOCKED;
  std::vector<BlobId> detach_blobs(PageMask pages) MEMX_LOCKED;
  /// Frees the tables that no page needs. Returns the size of the others.
  uint64_t trim_tables() MEMX_LOCKED;

  /// Aborts if the record contradicts itself.
  void audit() const MEMX_LOCKED;

  Filing filing MEMX_GUARDED;
  SweepNotes sweep MEMX_GUARDED;
  Visitors visitors MEMX_GUARDED;

 private:
  friend class FrameTable;
  void begin_claim(Time now) MEMX_LOCKED;
  void end_claim() MEMX_LOCKED;

  struct {
    PageMask present, stored, in_file, stamped, pinned, held, locked, poisoned, suspect, watched,
        stubborn, prefetched, sealing, slept, shared, small;
  } pages_ MEMX_GUARDED;

  /// Allocated while the matching mask has pages.
  std::unique_ptr<PerPage<BlobId>> blobs_ MEMX_GUARDED;
  std::unique_ptr<PerPage<uint64_t>> stamps_ MEMX_GUARDED;
  std::unique_ptr<PerPage<uint32_t>> hold_counts_ MEMX_GUARDED;

  std::unique_ptr<const Commons::Hold> loan_ MEMX_GUARDED;
  std::byte* parked_in_ MEMX_GUARDED = nullptr;
  Time loaded_at_ MEMX_GUARDED;
  Time mapped_until_ MEMX_GUARDED = Time::min();
  EvictionBars::Bar barred_until_ MEMX_GUARDED;
  Time prefetched_until_ MEMX_GUARDED;
  Node node_ MEMX_GUARDED = {};
  Use use_ MEMX_GUARDED = Use::kNone;
  uint8_t turns_ MEMX_GUARDED = 0;
  bool dense_ MEMX_GUARDED = false;
  bool busy_ MEMX_GUARDED = false;
  bool huge_ MEMX_GUARDED = false;
  bool loan_waits_ MEMX_GUARDED = false;
  bool wants_copy_ MEMX_GUARDED = false;
  bool was_lent_ MEMX_GUARDED = false;
  bool to_park_ MEMX_GUARDED = false;
  bool ahead_ MEMX_GUARDED = false;
  bool passing_ MEMX_GUARDED = false;
  bool had_small_pages_ = false;
};

}  // namespace memx
