// Streams, events and graphs, and the late running of their work.
#include <algorithm>

#include "tests/gpu/fake/state.h"

namespace fake_cuda {
namespace {

/// A loop that polls an event must end, but a single query should find it pending.
constexpr int kPollsUntilReached = 8;

void run(const Queue& queue, const Operation& operation) {
  State& s = state();
  if (!operation.run || s.illegal_address) return;
  std::vector<Range> exposed;
  const Access access = [&](cu::Address address, size_t size) {
    if (!usable({address, size}, queue.device, operation.queued_at)) {
      s.illegal_address = true;
      violate(kIllegalAddress,
              fmt::format("{} touched {} bytes at {:#x}, which have not been usable ever since it "
                          "was queued",
                          operation.name, size, address));
    }
    exposed.push_back({address, size});
    expose(exposed.back(), true);
    return std::span(reinterpret_cast<std::byte*>(address), size);
  };
  try {
    operation.run(access);
  } catch (const Refusal&) {
    s.illegal_address = true;
  }
  for (const Range range : exposed) expose(range, false);
}

void reach(const Point& point) {
  Queue& queue = *point.queue;
  while (queue.finished < point.count) {
    if (const std::optional<Point> before = queue.pending.front().waits_for) reach(*before);
    run(queue, queue.pending.front());
    queue.pending.pop_front();
    ++queue.finished;
  }
}

Point end_of(const std::shared_ptr<Queue>& queue) {
  return {queue, queue->finished + queue->pending.size()};
}

std::shared_ptr<Queue> add_queue(bool blocking) {
  auto& queues = state().queues;
  std::erase_if(queues,
                [](const auto& old) { return old.use_count() == 1 && old->pending.empty(); });
  return queues.emplace_back(std::make_shared<Queue>(Queue{current_device(), blocking}));
}

EventState& event_of(cu::Event event) {
  const auto found = state().events.find(event);
  if (found == state().events.end()) violate(kInvalidHandle, "not a live event");
  return found->second;
}

/// For the calls by which the host asks about an event.
EventState& uncaptured(cu::Event handle) {
  EventState& event = event_of(handle);
  if (event.capture) {
    event.capture->spoiled = true;
    violate(kCaptureUnsupported, "the event was recorded in a capture");
  }
  return event;
}

bool reached(const EventState& event) {
  return !event.point || event.point->queue->finished >= event.point->count;
}

/// Runs a control function, which needs no context, as a call would be run.
void control(const char* name, const std::function<void()>& body) {
  const std::lock_guard lock(state().mutex);
  try {
    body();
  } catch (const Refusal&) {
    state().violations.back() += fmt::format(" (in {})", name);
  }
}

std::shared_ptr<Queue> created_queue(cu::Stream stream) {
  const auto found = state().streams.find(stream);
  if (found == state().streams.end()) violate(kInvalidHandle, "not a live stream");
  return found->second;
}

}  // namespace

std::shared_ptr<Queue> queue_of(cu::Stream stream) {
  if (stream == nullptr) {
    std::shared_ptr<Queue>& queue = state().default_streams[current_device()];
    if (!queue) queue = add_queue(false);
    for (const auto& other : state().queues) {
      if (!other->blocking || !other->capture || other->device != queue->device) continue;
      other->capture->spoiled = true;
      violate(kCaptureUnsupported, "the default stream was used while a blocking one captures");
    }
    return queue;
  }
  std::shared_ptr<Queue> queue = created_queue(stream);
  if (queue->device != current_device()) violate(kInvalidHandle, "another context's stream");
  return queue;
}

void enqueue(const std::shared_ptr<Queue>& queue, Operation operation) {
  State& s = state();
  if (queue->capture) {
    queue->capture->seen[queue.get()].insert(queue->capture->operations.size());
    queue->capture->operations.push_back(std::move(operation));
    return;
  }
  // The default stream and the blocking ones wait for each other.
  const std::shared_ptr<Queue> legacy = s.default_streams[queue->device];
  for (const auto& other : s.queues) {
    const bool ordered = queue == legacy ? other->blocking : queue->blocking && other == legacy;
    if (ordered && other->device == queue->device && !other->pending.empty()) {
      queue->pending.push_back({.name = "a wait", .waits_for = end_of(other)});
    }
  }
  operation.queued_at = s.clock;
  queue->pending.push_back(std::move(operation));
}

void finish(const std::shared_ptr<Queue>& queue) { reach(end_of(queue)); }

void require_idle(Range range) {
  for (const auto& queue : state().queues) {
    for (const Operation& operation : queue->pending) {
      for (const Range used : operation.ranges) {
        require(!used.overlaps(range), "{} that uses {:#x} has not run yet", operation.name,
                used.start);
      }
    }
  }
}

bool spoil_captures() {
  bool any = false;
  for (const auto& queue : state().queues) {
    if (queue->capture) any = queue->capture->spoiled = true;
  }
  return any;
}

size_t pending_work() {
  const std::lock_guard lock(state().mutex);
  size_t count = 0;
  for (const auto& queue : state().queues) count += queue->pending.size();
  return count;
}

void run_all_work() {
  control(__func__, [] { std::ranges::for_each(state().queues, finish); });
}

void begin_capture(cu::Stream stream) {
  control(__func__, [&] {
    const std::shared_ptr<Queue> queue = created_queue(stream);
    require(!queue->capture, "the stream is capturing already");
    queue->capture = std::make_shared<Capture>(Capture{queue.get()});
  });
}

Graph end_capture(cu::Stream stream) {
  Graph graph{};
  control(__func__, [&] {
    graph = Graph{state().graphs.size()};
    state().graphs.emplace_back();
    const std::shared_ptr<Queue> queue = created_queue(stream);
    const std::shared_ptr<Capture> capture = queue->capture;
    require(capture && capture->origin == queue.get(), "the capture did not begin on this stream");
    for (const auto& other : state().queues) {
      if (other->capture == capture) other->capture = nullptr;
    }
    capture->origin = nullptr;
    require(!capture->spoiled, "the capture was spoiled");
    require(capture->seen[queue.get()].size() == capture->operations.size(),
            "work on a stream that joined the capture was never waited for");
    state().graphs.back() = std::move(capture->operations);
  });
  return graph;
}

void replay(Graph graph, cu::Stream stream) {
  control(__func__, [&] {
    const std::shared_ptr<Queue> queue = created_queue(stream);
    for (const Operation& operation : state().graphs.at(static_cast<size_t>(graph))) {
      enqueue(queue, operation);
    }
  });
}

}  // namespace fake_cuda

using namespace fake_cuda;

cu::Code cuCtxSynchronize() {
  return call(__func__, kNeedsContext, [] {
    if (spoil_captures()) violate(kCaptureUnsupported, "called during a capture");
    for (const auto& queue : state().queues) {
      if (queue->device == current_device()) finish(queue);
    }
  });
}

cu::Code cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  return call(__func__, kNeedsContext, [&] {
    if (lowest != nullptr) *lowest = 0;
    if (highest != nullptr) *highest = kHighestPriority;
  });
}

cu::Code cuStreamCreateWithPriority(cu::Stream* stream, unsigned flags, int priority) {
  return call(__func__, kNeedsContext, [&] {
    require(flags <= cu::kStreamNonBlocking, "bad flags");
    *stream = new_handle<cu::Stream>();
    state().streams[*stream] = add_queue(flags == 0);
    state().streams[*stream]->priority = priority;
  });
}

cu::Code cuStreamDestroy_v2(cu::Stream stream) {
  return call(__func__, kNeedsContext | kGivesUp, [&] {
    require(!created_queue(stream)->capture, "the stream is capturing");
    state().streams.erase(stream);
  });
}

cu::Code cuStreamSynchronize(cu::Stream stream) {
  return call(__func__, kUnsafe, [&] {
    const std::shared_ptr<Queue> queue = queue_of(stream);
    if (queue->capture) {
      queue->capture->spoiled = true;
      violate(kCaptureUnsupported, "the stream is capturing");
    }
    enqueue(queue, {"a synchronisation"});
    finish(queue);
  });
}

cu::Code cuStreamWaitEvent(cu::Stream stream, cu::Event handle, unsigned flags) {
  return call(__func__, kNeedsContext, [&] {
    require(flags == 0, "the fake knows no flags");
    const std::shared_ptr<Queue> queue = queue_of(stream);
    const EventState& event = event_of(handle);
    if (event.capture) {
      require(event.capture->origin != nullptr, "the event is from a capture that has ended");
      require(stream != nullptr && (!queue->capture || queue->capture == event.capture),
              "this stream cannot join the event's capture");
      queue->capture = event.capture;
      event.capture->seen[queue.get()].insert(event.captured_after.begin(),
                                              event.captured_after.end());
    } else if (event.point && queue->capture) {
      queue->capture->spoiled = true;
      violate(kCaptureUnsupported, "a capture cannot wait for work outside it");
    } else if (event.point) {
      enqueue(queue, {.name = "a wait", .waits_for = event.point});
    }
  });
}

cu::Code cuStreamIsCapturing(cu::Stream stream, int* status) {
  return call(__func__, kNeedsContext, [&] {
    const std::shared_ptr<Capture> capture = queue_of(stream)->capture;
    *status = !capture ? cu::kCaptureStatusNone : capture->spoiled ? 2 : 1;
  });
}

cu::Code cuEventCreate(cu::Event* event, unsigned flags) {
  return call(__func__, kNeedsContext, [&] {
    require(flags < 4, "bad flags");
    *event = new_handle<cu::Event>();
    state().events.emplace(*event, EventState{current_device()});
  });
}

cu::Code cuEventDestroy_v2(cu::Event event) {
  return call(__func__, kNeedsContext | kGivesUp, [&] {
    event_of(event);
    state().events.erase(event);
  });
}

cu::Code cuEventRecord(cu::Event handle, cu::Stream stream) {
  return call(__func__, kNeedsContext, [&] {
    const std::shared_ptr<Queue> queue = queue_of(stream);
    EventState& event = event_of(handle);
    if (event.device != queue->device) violate(kInvalidHandle, "another context's event");
    event = {event.device};
    if (queue->capture) {
      event.capture = queue->capture;
      event.captured_after = queue->capture->seen[queue.get()];
      return;
    }
    enqueue(queue, {"an event"});
    event.point = end_of(queue);
  });
}

cu::Code cuEventQuery(cu::Event handle) {
  return call(__func__, kUnsafe, [&] {
    EventState& event = uncaptured(handle);
    if (reached(event)) return;
    if (++event.polls < kPollsUntilReached) throw Refusal{cu::kNotReady};
    reach(*event.point);
  });
}

cu::Code cuEventSynchronize(cu::Event handle) {
  return call(__func__, kUnsafe, [&] {
    if (const std::optional<Point> point = uncaptured(handle).point) reach(*point);
  });
}
