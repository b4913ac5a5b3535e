// What the pager knows of the threads that fault.
#pragma once

#include <sys/types.h>

#include <unordered_map>

#include "uffd/table/frame.h"
#include "uffd/policy/access_order.h"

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

  /// The stream that a fault continues, or else a new one in place of the oldest.
  Stream& stream_for(const Region& region, uint64_t page);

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

/// The threads that have faulted in the last few seconds. Guarded by the pager's mutex.
class Readers {
 public:
  /// How long a thread's latest pages are spared after it has got them.
  static constexpr std::chrono::milliseconds kGrace{20};

  /// Valid until the mutex is released.
  Reader& get(pid_t thread, Time now);
  size_t count() const { return readers_.size(); }

  /// Gives the reader its place in the queue for memory. A turn lasts for several faults, so that
  /// an instruction gets all its pages however many threads wait.
  uint64_t ticket_for(Reader& reader);

  /// The reader faulted at `page` and is given `pages`.
  static void note_use(Reader& reader, Frame& frame, size_t page, PageMask pages);
  /// The pages that a thread may be about to use.
  static PageMask spared(const Frame& frame, Time now);

  void forget(const Region& region);

 private:
  std::unordered_map<pid_t, Reader> readers_;
  Time next_pruning_;
  uint64_t last_ticket_ = 0;
};

}  // namespace memx
