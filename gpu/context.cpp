#include "gpu/context.h"

#include <array>

namespace memx::gpu {
namespace {

/// The innermost context that this thread has entered.
thread_local const Context* current = nullptr;

}  // namespace

Result<int> device_count() {
  MEMX_TRY(load_driver());
  int count = 0;
  MEMX_TRY(driver().device_get_count(&count));
  return count;
}

Context::Entered::Entered(Entered&& other) noexcept
    : pushed_(std::exchange(other.pushed_, false)),
      outer_(other.outer_),
      outer_mode_(other.outer_mode_) {}

Context::Entered::~Entered() {
  if (!pushed_) return;
  current = outer_;
  if (outer_mode_) warn_if_failed(driver().exchange_capture_mode(&*outer_mode_));
  cu::Context popped = nullptr;
  warn_if_failed(driver().ctx_pop_current(&popped));
}

Result<std::unique_ptr<Context>> Context::retain(int ordinal) {
  MEMX_ASSIGN(const int count, device_count());
  if (ordinal < 0 || ordinal >= count) {
    return fail(ENODEV, "there is no GPU {}: the driver shows {}, numbered from 0", ordinal, count);
  }
  int device = 0;
  MEMX_TRY(driver().device_get(&device, ordinal));
  cu::Context handle = nullptr;
  MEMX_TRY(driver().primary_ctx_retain(&handle, device));
  return std::unique_ptr<Context>(new Context(ordinal, device, handle));
}

Context::~Context() { warn_if_failed(driver().primary_ctx_release(device_)); }

Result<Context::Entered> Context::enter() const {
  MEMX_TRY(check_not_forked());
  Entered entered;
  if (current == this) return entered;
  MEMX_TRY(driver().ctx_push_current(handle_));
  entered.pushed_ = true;
  entered.outer_ = std::exchange(current, this);
  int mode = cu::kCaptureModeRelaxed;
  MEMX_TRY(driver().exchange_capture_mode(&mode));
  entered.outer_mode_ = mode;
  return entered;
}

Result<std::string> Context::name() const {
  std::array<char, 256> text{};
  MEMX_TRY(driver().device_get_name(text.data(), text.size() - 1, device_));
  return std::string(text.data());
}

Result<int> Context::attribute(int which) const {
  int value = 0;
  MEMX_TRY(driver().device_get_attribute(&value, which, device_));
  return value;
}

Result<MemoryInfo> Context::memory_info() const {
  MemoryInfo info{};
  MEMX_TRY(call(driver().mem_get_info, &info.free_bytes, &info.total_bytes));
  return info;
}

Status Context::synchronize() const { return call(driver().ctx_synchronize); }

Status Context::synchronize(cu::Stream stream) const {
  return call(driver().stream_synchronize, stream);
}

Result<bool> Context::is_capturing(cu::Stream stream) const {
  int status = 0;
  MEMX_TRY(call(driver().stream_is_capturing, stream, &status));
  return status != cu::kCaptureStatusNone;
}

}  // namespace memx::gpu
