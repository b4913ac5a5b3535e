// Owners of streams and events. They move, and are as thread-safe as the driver's own.
#pragma once

#include "gpu/context.h"

namespace memx::gpu {

/// Does not synchronise with the default stream. Work that is queued outlives it.
class Stream {
 public:
  enum class Priority {
    kUsual,
    /// Its kernels take the next multiprocessors that come free, ahead of those already queued.
    kHighest,
  };

  static Result<Stream> create(const Context& context, Priority priority = Priority::kUsual);

  cu::Stream get() const { return handle_.get(); }
  Status synchronize() const { return handle_.get_deleter().context->synchronize(get()); }

 private:
  struct Destroy {
    const Context* context;
    void operator()(cu::Stream stream) const;
  };
  Stream(const Context& context, cu::Stream stream) : handle_(stream, {&context}) {}

  std::unique_ptr<CUstream_st, Destroy> handle_;
};

/// A point in a stream's work. One that was never recorded has been reached.
class Event {
 public:
  static Result<Event> create(const Context& context);

  cu::Event get() const { return handle_.get(); }

  /// Moves the event to the present end of `stream`.
  Status record(cu::Stream stream) const;
  Result<bool> reached() const;
  /// Blocks the host.
  Status synchronize() const;
  /// Makes later work on `stream` wait for the event as it is now. Does not block the host.
  Status hold_back(cu::Stream stream) const;

 private:
  struct Destroy {
    const Context* context;
    void operator()(cu::Event event) const;
  };
  Event(const Context& context, cu::Event event) : handle_(event, {&context}) {}
  const Context& context() const { return *handle_.get_deleter().context; }

  std::unique_ptr<CUevent_st, Destroy> handle_;
};

/// Shared by everything that waits for the same work.
using Fence = std::shared_ptr<const Event>;

/// Marks the present end of `stream`.
Result<Fence> fence_after(const Context& context, cu::Stream stream);

}  // namespace memx::gpu
