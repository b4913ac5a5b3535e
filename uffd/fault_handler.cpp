#include "uffd/fault_handler.h"

#include "core/log.h"
#include "uffd/frame_moves.h"
#include "uffd/load.h"
#include "uffd/machinery.h"
#include "uffd/read_ahead.h"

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
  const Time now = Clock::now();
  Lock lock(machinery_.mutex);
  ++machinery_.counters.faults;
  std::shared_ptr<Region> region = machinery_.region_at(fault.address);
  // The message is stale, or the thread is using what has been freed and is to get SIGSEGV.
  if (!region) {
    const size_t offset = reinterpret_cast<uintptr_t>(fault.address) % kPageSize;
    return machinery_.backend->wake({fault.address - offset, kPageSize});
  }
  // Unmapping is about to wake the thread.
  if (region->closed) return;

  const uint64_t page = (fault.address - region->bytes().data()) / kPageSize;
  Frame& frame = region->frame(page / kPagesPerFrame);
  Request request{region, &frame, page % kPagesPerFrame, fault.thread, node, now, {}};
  const bool tells_writes = machinery_.backend->mappings() == nullptr;
  if (tells_writes ? fault.write_protected : frame.watched.has(request.page)) {
    return handle_write(lock, request);
  }

  Reader& reader = machinery_.readers.get(fault.thread, now);
  const bool again = reader.uses[0].frame == &frame && reader.uses[0].page == request.page &&
                     std::exchange(reader.sent_back, false);
  if (frame.restorable().has(request.page) && !again) ++region->counters.faults;
  reader.sent_back = frame.busy;
  region->resting = false;
  machinery_.workers.avoid(machinery_.readers.count() < machinery_.cores ? fault.thread : 0);
  machinery_.divide_budget(now);
  Reader::Stream& stream = reader.stream_for(*region, page);
  region->is_heap() ? follow_heap(request, stream) : follow_model(request, stream);
  if (machinery_.map_relief.crowded() &&
      machinery_.residency.shares().window_pages == kPagesPerFrame) {
    request.window = PageMask::all();
  }
  if (frame.ahead) ++machinery_.counters.read_ahead_hits;
  machinery_.residency.touch(frame);
  Readers::note_use(reader, frame, request.page, request.window);
  const AccessOrder::Trail trail = stream.trail;
  const uint64_t ticket = machinery_.readers.ticket_for(reader);

  if (!serve(lock, request, false)) {
    queue_.emplace(ticket, std::move(request));
    memory_may_be_free();
    return;
  }
  if (!region->is_heap()) return run_ahead(lock, request, trail);
  if (request.in_stream) read_heap_ahead(machinery_, lock, frame, request.page, node);
}

// A handler often has the core of the thread that it has just woken, so if another is free the
// evictions and submissions are made there.
void FaultHandler::run_ahead(Lock& lock, const Request& request, const AccessOrder::Trail& trail) {
  const auto run = [this, region = request.region, trail, node = request.node](Lock& held) {
    read_model_ahead(machinery_, held, *region, trail, node);
    machinery_.reclaimer.probe(held);
  };
  if (request.frame->busy || machinery_.readers.count() >= machinery_.cores ||
      !machinery_.workers.decoders_idle(request.node)) {
    return run(lock);
  }
  const Unlocked unlocked(lock);
  machinery_.workers.post(request.node, WorkerPool::Priority::kBackground, [this, run] {
    Lock own(machinery_.mutex);
    run(own);
  });
}

void FaultHandler::handle_write(Lock& lock, const Request& request) {
  Frame& frame = *request.frame;
  if (!request.region->writable()) refuse_write(frame, request.page);
  if (frame.busy) return machinery_.stalls.begin(frame, request.since);
  if (frame.watched.has(request.page)) ++request.region->counters.faults;
  machinery_.residency.touch(frame);
  unwatch(machinery_, lock, frame, request.since);
}

void FaultHandler::follow_model(Request& request, Reader::Stream& stream) {
  Region& region = *request.region;
  const Frame& frame = *request.frame;
  const auto is_mapped = [&](uint32_t index) {
    const Frame* other = region.find_frame(index);
    return other != nullptr && other->mapped();
  };
  stream.trail.thread = static_cast<uint16_t>(request.thread);
  const AccessOrder::Sighting sighting{frame.index, frame.ahead || frame.busy || frame.mapped(),
                                       machinery_.readers.count()};
  const AccessOrder::Lesson lesson = region.order.observe(stream.trail, sighting, is_mapped);
  if (lesson.turned && sighting.readers == 1) machinery_.residency.doubt_read_ahead();
  for (const uint32_t index : lesson.passed) {
    if (Frame& passed = region.frame(index); passed.ahead) {
      ++machinery_.counters.read_ahead_hits;
      machinery_.residency.touch(passed);
    }
  }
  const size_t width = machinery_.residency.shares().window_pages;
  const bool stays =
      frame.kept() || (frame.present.none() && machinery_.residency.policy().has_room());
  request.window = width == kPagesPerFrame || stays || frame.parked != nullptr
                       ? PageMask::all()
                       : PageMask::between(request.page, request.page + width);
}

// An isolated touch restores one page, and so do two in a row, which one access can cause.
void FaultHandler::follow_heap(Request& request, Reader::Stream& stream) {
  constexpr std::array<size_t, 5> kWidths{1, 1, 4, 16, kPagesPerFrame};
  const Frame& frame = *request.frame;
  const uint64_t page = frame.first_page() + request.page;
  if (stream.faults == 0 || stream.last_page != page) ++stream.faults;
  const size_t step = std::min<size_t>(stream.faults, kWidths.size()) - 1;
  const size_t width = std::min(kWidths[step], machinery_.residency.shares().window_pages);
  const PageRange allocation = request.region->allocation_at(page).value_or(PageRange{page, 1});
  request.window = frame.parked != nullptr ? PageMask::all()
                                           : PageMask::between(request.page, request.page + width) &
                                                 PageMask::of(allocation, frame.index);
  request.in_stream = kWidths[step] == kPagesPerFrame;

  const PageMask onward =
      ((request.window | frame.present) - PageMask::between(0, request.page)).first_run();
  stream.last_page = page;
  stream.next_page = page + onward.count();
}

bool FaultHandler::serve(Lock& lock, const Request& request, bool first_in_line) {
  Frame& frame = *request.frame;
  for (;;) {
    if (request.region->closed) return true;
    if (frame.busy) {
      frame.to_park = false;
      machinery_.stalls.begin(frame, request.since);
      machinery_.pace_decoders();
      return true;
    }
    const PageMask missing =
        request.region->usable_pages(frame.index) - frame.present - frame.poisoned;
    if (frame.parked == nullptr && !missing.has(request.page)) {
      wake_in_vain(lock, request);
      return true;
    }
    machinery_.readers.get(request.thread, request.since).futile_faults = 0;
    if (frame.parked != nullptr) {
      unpark(machinery_, lock, frame, request.since);
      return true;
    }
    if (!first_in_line && (has_queue() || serving_queue_)) return false;

    const Room room = start_load(machinery_, lock, frame,
                                 {.pages = request.window & missing,
                                  .node = request.node,
                                  .waiter = {{request.page, request.thread, request.since}},
                                  .in_stream = request.in_stream,
                                  .run_here = !first_in_line});
    if (room == Room::kNoneToSpare) {
      machinery_.refusals.turn_away(lock, frame, request.page, request.thread, request.since);
    }
    if (room != Room::kTryAgain) return room != Room::kNone;
  }
}

// Messages can be stale, so only a thread that keeps coming back is known to be stuck.
void FaultHandler::wake_in_vain(Lock& lock, const Request& request) {
  constexpr uint32_t kSurelyStuck = 10'000;
  const MutableBytes page = request.frame->bytes().subspan(request.page * kPageSize, kPageSize);
  Reader& reader = machinery_.readers.get(request.thread, request.since);
  const Time before = std::exchange(reader.futile_at, request.since);
  if (std::exchange(reader.futile_address, page.data()) != page.data() ||
      request.since - before > std::chrono::milliseconds(200)) {
    reader.futile_faults = 0;
  }
  if (++reader.futile_faults == kSurelyStuck) {
    const bool present = request.frame->present.has(request.page);
    // That is how a write looks to a back end that cannot tell.
    if (present && !request.region->writable() && machinery_.backend->mappings() != nullptr) {
      refuse_write(*request.frame, request.page);
    }
    die(fmt::format("a thread touched the page at {}, which {}", static_cast<void*>(page.data()),
                    present ? "was unmapped behind memx's back, as madvise does"
                            : "is not allocated: it was freed, or lies past an allocation's end"));
  }
  const Unlocked unlocked(lock);
  machinery_.backend->wake(page);
}

void FaultHandler::memory_may_be_free() {
  if (!has_queue() || std::exchange(serving_queue_, true)) return;
  machinery_.workers.post(queue_.begin()->second.node, WorkerPool::Priority::kUrgent,
                          [this] { serve_queue(); });
}

void FaultHandler::serve_queue() {
  Lock lock(machinery_.mutex);
  while (has_queue()) {
    auto head = queue_.extract(queue_.begin());
    machinery_.divide_budget(Clock::now());
    if (serve(lock, head.mapped(), true)) continue;
    queue_.insert(std::move(head));
    // Grace runs out without any event.
    machinery_.keeper.wake_by(Clock::now() + Keeper::kRetryDelay);
    break;
  }
  serving_queue_ = false;
}

}  // namespace memx
