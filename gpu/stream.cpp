#include "gpu/stream.h"

namespace memx::gpu {

Result<Stream> Stream::create(const Context& context, Priority priority) {
  int level = 0;
  if (priority == Priority::kHighest) {
    MEMX_TRY(context.call(driver().ctx_get_priority_range, nullptr, &level));
  }
  cu::Stream stream = nullptr;
  MEMX_TRY(context.call(driver().stream_create, &stream, cu::kStreamNonBlocking, level));
  return Stream(context, stream);
}

void Stream::Destroy::operator()(cu::Stream stream) const {
  context->clean_up(driver().stream_destroy, stream);
}

Result<Event> Event::create(const Context& context) {
  cu::Event event = nullptr;
  MEMX_TRY(context.call(driver().event_create, &event, cu::kEventDisableTiming));
  return Event(context, event);
}

void Event::Destroy::operator()(cu::Event event) const {
  context->clean_up(driver().event_destroy, event);
}

Status Event::record(cu::Stream stream) const {
  return context().call(driver().event_record, get(), stream);
}

Result<bool> Event::reached() const {
  MEMX_ASSIGN(const auto entered, context().enter());
  // Unchecked, since "not yet" is common and needs no message.
  const cu::Code code = driver().event_query.unchecked(get());
  if (code == cu::kSuccess || code == cu::kNotReady) return code == cu::kSuccess;
  return driver_failure(driver().event_query.symbol, code);
}

Status Event::synchronize() const { return context().call(driver().event_synchronize, get()); }

Status Event::hold_back(cu::Stream stream) const {
  return context().call(driver().stream_wait_event, stream, get(), 0U);
}

Result<Fence> fence_after(const Context& context, cu::Stream stream) {
  MEMX_ASSIGN(Event event, Event::create(context));
  MEMX_TRY(event.record(stream));
  return std::make_shared<const Event>(std::move(event));
}

}  // namespace memx::gpu
