#include "uffd/serve/fault_handler.h"

#include "core/log.h"
#include "uffd/serve/strategy.h"

namespace memx {
namespace {

[[noreturn]] void refuse_write(const Frame& frame, size_t page) {
  die(
      fmt::format("{}: a thread wrote to byte {} of this read-only model. To change its tensors, "
                  "open it with MEMX_MODEL_WRITABLE",
                  frame.region.name(), (frame.first_page() + page) * kPageSize));
}

}  // namespace

void FaultHandler::handle(const Fault& fault, Node node) {
  const Time now = clock_.now();
  Lock lock(table_.mutex());
  ++counters_.faults;
  std::shared_ptr<Region> region = table_.region_at(fault.address);
  // The message is stale, or the thread is using what has been freed and is to get SIGSEGV.
  if (!region) {
    const size_t offset = reinterpret_cast<uintptr_t>(fault.address) % kPageSize;
    return backend_.wake({fault.address - offset, kPageSize});
  }
  // Unmapping is about to wake the thread.
  if (region->closed) return;

  const uint64_t page = (fault.address - region->bytes().data()) / kPageSize;
  Frame& frame = region->frame(page / kPagesPerFrame);
  Miss miss{region, &frame, page % kPagesPerFrame, fault.thread, node, now};
  if (backend_.tells_writes() ? fault.write_protected : frame.watched().has(miss.page)) {
    return handle_write(lock, miss);
  }

  if (fault.minor && frame.loan() != nullptr && frame.mapped() && !frame.busy()) {
    // A device that pins a private mapping needs a copy even to read it, and would ask for ever.
    Reader& thread = readers_.get(fault.thread, now);
    const bool insists = std::exchange(thread.futile_address, fault.address) == fault.address &&
                         now - thread.futile_at < std::chrono::milliseconds(200);
    thread.futile_at = now;
    return insists ? copy_for(lock, miss) : moves_.map_again(lock, frame, now);
  }

  Reader& reader = readers_.get(fault.thread, now);
  const bool again = reader.uses[0].frame == &frame && reader.uses[0].page == miss.page &&
                     std::exchange(reader.sent_back, false);
  if (frame.restorable().has(miss.page) && !again) ++region->counters.faults;
  reader.sent_back = frame.busy();
  region->resting = false;
  pace_.make_way_for(fault.thread);
  const Shares& shares = allotment_.refresh(now);
  RegionStrategy& strategy = RegionStrategy::of(*region);
  strategy.follow(miss, reader);
  if (backend_.crowded() && strategy.reach(shares).whole_frames()) miss.window = PageMask::all();
  if (frame.ahead()) ++counters_.read_ahead_hits;
  residency_.touch(frame);
  Readers::note_use(reader, frame, miss.page, miss.window);
  const uint64_t ticket = readers_.ticket_for(reader);

  if (!serve(lock, miss, false)) return queue_.add(ticket, std::move(miss));
  strategy.read_ahead(lock, miss);
}

void FaultHandler::handle_write(Lock& lock, const Miss& miss) {
  Frame& frame = *miss.frame;
  if (!miss.region->writable()) refuse_write(frame, miss.page);
  if (frame.busy()) return table_.stall(frame, miss.since);
  if (frame.watched().has(miss.page)) ++miss.region->counters.faults;
  residency_.touch(frame);
  if (frame.loan() != nullptr) return copy_for(lock, miss);
  sweep_.unwatch(lock, frame, miss.since);
}

void FaultHandler::copy_for(Lock& lock, Miss miss) {
  miss.needs_copy = true;
  miss.window = PageMask::all();
  const uint64_t ticket = readers_.ticket_for(readers_.get(miss.thread, miss.since));
  if (!serve(lock, miss, false)) queue_.add(ticket, std::move(miss));
}

bool FaultHandler::serve(Lock& lock, const Miss& miss, bool first_in_line) {
  Frame& frame = *miss.frame;
  for (;;) {
    if (miss.region->closed) return true;
    if (frame.busy()) {
      frame.cancel_parking();
      table_.stall(frame, miss.since);
      pace_.update();
      return true;
    }
    if (miss.needs_copy && frame.loan() != nullptr && frame.mapped()) {
      const Room room = admission_.room_for_copy(lock);
      if (room == Room::kTryAgain) continue;
      // Only a missing page can be refused, so without any room the next load is.
      if (room != Room::kNone) moves_.take_back(lock, frame, miss.since);
      return room != Room::kNone;
    }
    const PageMask missing =
        miss.region->usable_pages(frame.index) - frame.present() - frame.poisoned();
    if (!frame.parked() && !missing.has(miss.page)) {
      wake_in_vain(lock, miss);
      return true;
    }
    readers_.get(miss.thread, miss.since).futile_faults = 0;
    if (frame.parked()) {
      moves_.unpark(lock, frame, miss.since);
      return true;
    }
    if (!first_in_line && queue_.comes_first()) return false;

    const Room room =
        admission_.load(lock, frame,
                        {.pages = miss.window & missing,
                         .node = miss.node,
                         .waiter = {{miss.page, miss.thread, miss.since}},
                         .in_stream = miss.in_stream,
                         .run_here = !first_in_line},
                        Urgency::kDemand, miss.is_look_up ? Cause::kLookUp : Cause::kUse);
    if (room == Room::kEnough) pace_.update();
    if (room == Room::kNoneToSpare) refusals_.turn_away(lock, miss);
    if (room != Room::kTryAgain) return room != Room::kNone;
  }
}

// Messages can be stale, so only a thread that keeps coming back is known to be stuck.
void FaultHandler::wake_in_vain(Lock& lock, const Miss& miss) {
  constexpr uint32_t kSurelyStuck = 10'000;
  const MutableBytes page = miss.frame->bytes().subspan(miss.page * kPageSize, kPageSize);
  Reader& reader = readers_.get(miss.thread, miss.since);
  const Time before = std::exchange(reader.futile_at, miss.since);
  if (std::exchange(reader.futile_address, page.data()) != page.data() ||
      miss.since - before > std::chrono::milliseconds(200)) {
    reader.futile_faults = 0;
  }
  // That is how a write to a lent frame looks to a back end that cannot tell.
  if (reader.futile_faults > 0 && miss.frame->loan() != nullptr && miss.region->writable() &&
      !backend_.tells_writes()) {
    return copy_for(lock, miss);
  }
  if (++reader.futile_faults == kSurelyStuck) {
    const bool present = miss.frame->present().has(miss.page);
    // That is how a write looks to a back end that cannot tell.
    if (present && !miss.region->writable() && !backend_.tells_writes()) {
      refuse_write(*miss.frame, miss.page);
    }
    die(fmt::format("a thread touched the page at {}, which {}", static_cast<void*>(page.data()),
                    present ? "was unmapped behind memx's back, as madvise does"
                            : "is not allocated: it was freed, or lies past an allocation's end"));
  }
  const Unlocked unlocked(lock);
  backend_.wake(page);
}

void FaultHandler::serve_queue() {
  Lock lock(table_.mutex());
  queue_.drain([&](const Miss& miss) MEMX_LOCKED {
    allotment_.refresh(clock_.now());
    return serve(lock, miss, true);
  });
  // Grace runs out without any event.
  if (queue_.any()) alarm_.wake_by(clock_.now() + Lock::kRetryDelay);
}

}  // namespace memx
