// What the pager knows of the threads that fault.
#pragma once

#include <sys/types.h>

#include <unordered_map>

#include "uffd/policy/access_order.h"
#include "uffd/table/frame_table.h"

namespace memx {

struct Reader {
  /// A way through one region. A thread may follow several at once, as memcpy does.
  struct Stream {
    /// 0 while unused.
    uint32_t region = 0;
    AccessOrder::Trail trail;
    /// In a heap: the latest fault, where the next would continue the stream, and how many have.
    uint64_t last_page = 0;
    uint64_t next_page = 0;
    uint64_t faults = 0;
  };

  struct Use {
    Frame* frame = nullptr;
    size_t page = 0;
    PageMask pages;
  };

  /// The region's stream that `continues` accepts, or else a new one in place of the oldest.
  template <class Test>
  Stream& stream_in(uint32_t region, Test continues) {
    auto* found = std::find_if(streams.begin(), streams.end(), [&](const Stream& stream) {
      return stream.region == region && continues(stream);
    });
    if (found == streams.end()) *--found = {.region = region, .trail = {}};
    std::rotate(streams.begin(), found, found + 1);
    return streams.front();
  }

  /// Latest first. One instruction can need four pages at once.
  std::array<Use, 4> uses;
  /// Faults for which all four are still spared, not two, since one had to be fetched again.
  uint32_t struggling = 0;
  Time last_fault;
  /// That fault met another's claim, so it may be repeated.
  bool sent_back = false;
  /// Its place among the threads that wait for memory, and the faults left in that turn.
  uint64_t ticket = 0;
  uint32_t turn = 0;
  /// Faults in a row at `futile_address` for which there was nothing to do.
  const std::byte* futile_address = nullptr;
  Time futile_at;
  uint32_t futile_faults = 0;
  std::array<Stream, 4> streams;
};

/// The threads that have faulted in the last few seconds.
class Readers {
 public:
  /// How long a thread's latest pages are spared after it has got them.
  static constexpr std::chrono::milliseconds kGrace{20};

  /// Valid until the mutex is released.
  Reader& get(pid_t thread, Time now) MEMX_LOCKED;
  size_t count() const MEMX_LOCKED { return readers_.size(); }

  /// Gives the reader its place in the queue for memory. A turn lasts for several faults, so that
  /// an instruction gets all its pages however many threads wait.
  uint64_t ticket_for(Reader& reader) MEMX_LOCKED;

  /// The reader faulted at `page` and is given `pages`.
  static void note_use(Reader& reader, Frame& frame, size_t page, PageMask pages) MEMX_LOCKED;
  /// The pages that a thread may be about to use, or only one that has had to fetch some again.
  static PageMask spared(const Frame& frame, Time now, bool only_struggles = false) MEMX_LOCKED;

  void forget(const Region& region) MEMX_LOCKED;

  /// Aborts unless the readers' uses and the frames' visitors name each other.
  void audit(const FrameTable& table) const MEMX_LOCKED;

 private:
  static void end_use(const Reader& reader, Reader::Use& use) MEMX_LOCKED;

  std::unordered_map<pid_t, Reader> readers_ MEMX_GUARDED;
  Time next_pruning_ MEMX_GUARDED;
  uint64_t last_ticket_ MEMX_GUARDED = 0;
};

}  // namespace memx
