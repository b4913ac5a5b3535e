#include "gpu/stream.h"

namespace memx::gpu {

Result<Stream> Stream::create(const Context& context) {
  cu::Stream stream = nullptr;
  MEMX_TRY(context.call(driver().stream_create, &stream, cu::kStreamNonBlocking));
  return Stream(context, stream);
}

void Stream::Destroy::operator()(cu::Stream stream) const {
  context->clean_up(driver().stream_destroy, stream);
}

Result<Event> Event::create(const Context& context, Timing timing) {
  cu::Event event = nullptr;
  const unsigned flags = timing == Timing::kOn ? 0 : cu::kEventDisableTiming;
  MEMX_TRY(context.call(driver().event_create, &event, flags));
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

Result<double> Event::seconds_since(const Event& start) const {
  float milliseconds = 0;
  MEMX_TRY(context().call(driver().event_elapsed_time, &milliseconds, start.get(), get()));
  return milliseconds / 1e3;
}

}  // namespace memx::gpu
