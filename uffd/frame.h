// The pager's record of 2 MiB of managed memory.
#pragma once

#include <array>
#include <chrono>
#include <list>
#include <memory>
#include <vector>

#include "core/pool/pool.h"
#include "uffd/page_mask.h"
#include "uffd/policy/keep_policy.h"

namespace memx {

class Region;
struct Reader;

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

template <class T>
using PerPage = std::array<T, kPagesPerFrame>;

/// Guarded by the pager's mutex. Work that takes long runs without it, under a claim on the frame
/// (`busy`). Only the claimant changes the frame's page tables, `present`, `parked`, `in_file`,
/// `watched`, owned blobs and stamps; `pinned` and `held` gain pages only while there is no claim.
///
/// A page's bytes are in memory if it is present; else in its blob; else in the file; else zeros.
/// A present page of writable memory that also has a blob or is in the file is stamped, and that
/// copy is still good exactly if the page still has that checksum.
struct Frame : KeepPolicy::Entry {
  /// The queues of Residency.
  enum class Queue : uint8_t { kKept, kPassing, kAhead, kRecent, kGuarded, kNone };

  Frame(Region& owner, uint32_t frame_index, std::byte* start, uint32_t rank_number)
      : Entry(rank_number), region(owner), index(frame_index), address(start) {}

  uint64_t first_page() const { return uint64_t{index} * kPagesPerFrame; }
  MutableBytes bytes() const { return {address, kFrameSize}; }
  bool mapped() const { return present.full() && parked == nullptr; }
  PageMask has_copy() const { return stored | in_file; }
  PageMask restorable() const { return has_copy() - present - poisoned; }
  /// Blobs that only save reading the file. They may be dropped under another's claim.
  PageMask cached() const { return stored & in_file; }

  Region& region;
  const uint32_t index;
  std::byte* const address;

  PageMask present;
  /// Has a blob.
  PageMask stored;
  /// Not known to differ from the model's file.
  PageMask in_file;
  PageMask stamped;
  PageMask pinned;
  PageMask held;
  /// One of its holds is from Space::lock().
  PageMask locked;
  /// Damaged, and marked so in the page tables.
  PageMask poisoned;
  /// Its latest load failed.
  PageMask suspect;
  /// Write-protected to learn whether it is idle.
  PageMask watched;
  /// Would not compress, and is not known to have changed since.
  PageMask stubborn;
  /// Came straight back after the idle sweep took it.
  PageMask bounced;
  /// Restored on request, and not yet seen in use.
  PageMask prefetched;
  /// Waits for Space::compress_later().
  PageMask sealing;
  /// Taken by Space::sleep().
  PageMask slept;
  /// Present since a fork. The kernel would not move it, even once the other process has gone.
  PageMask shared;

  /// Allocated while the matching mask has pages.
  std::unique_ptr<PerPage<BlobId>> blobs;
  std::unique_ptr<PerPage<uint64_t>> stamps;
  std::unique_ptr<PerPage<uint32_t>> hold_counts;

  /// The slot where all pages wait, present but unmapped, so that their next touch is seen.
  std::byte* parked = nullptr;
  Node node{};
  bool busy = false;
  /// Mapped as one huge page, which is worth recycling.
  bool huge = false;
  /// The load in progress is to end with the frame parked.
  bool to_park = false;
  /// Loaded in advance, and not yet known to have been used.
  bool ahead = false;
  /// Heap memory that goes through the ring.
  bool passing = false;

  /// Threads to wake when the claim ends.
  uint32_t blocked = 0;
  /// Once for each of a reader's latest faults that was here.
  std::vector<const Reader*> readers;
  Time loaded_at;
  /// Eviction leaves it alone until then, after a device refused to let go of it.
  Time retry_at;

  // Residency's.
  Queue queue = Queue::kNone;
  std::list<Frame*>::iterator position;
  uint64_t load_number = 0;
  struct Counted {
    uint64_t resident = 0, stored_pages = 0, tables = 0;
    bool kept = false;
  } counted;

  // IdleSweep's.
  struct Sweep {
    Time due = Time::max();
    Time compressed_at, stamped_at, bounced_until, prefetched_until;
    uint8_t bounces = 0;
    bool written = false;
  } sweep;
};

}  // namespace memx
