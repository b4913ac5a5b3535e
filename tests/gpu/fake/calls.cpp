// The checks on every call, devices and contexts, and the reports.
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "tests/gpu/fake/state.h"

namespace fake_cuda {
namespace {

constexpr uintptr_t kFirstContext = 0x100;
constexpr int kCaptureModeGlobal = 0;

// Plain data, since calls come during a thread's exit too.
thread_local std::array<int, 16> context_stack;
thread_local size_t context_depth = 0;
thread_local int capture_mode = kCaptureModeGlobal;
thread_local const char* running = "";

cu::Code planned_failure(const std::string& symbol) {
  State& s = state();
  if (const auto always = s.always_failing.find(symbol); always != s.always_failing.end()) {
    return always->second;
  }
  const bool counts = s.failure.symbol.empty() || s.failure.symbol == symbol;
  if (!counts || s.failure.countdown == 0) return cu::kSuccess;
  if (--s.failure.countdown > 0) return cu::kSuccess;
  s.failure.delivered = true;
  return s.failure.code;
}

void check(unsigned rules) {
  State& s = state();
  const auto has = [rules](Rules rule) { return (rules & rule) == rule; };
  if (s.process && s.process != getpid()) violate(kNotInitialized, "called in a forked child");
  if (has(kNeedsInit) && !s.process) violate(kNotInitialized, "called before cuInit");
  if (has(kNeedsContext) && (context_depth == 0 || s.retained[current_device()] == 0)) {
    violate(kInvalidContext, "no live context is current");
  }
  if (has(kUnsafe) && capture_mode != cu::kCaptureModeRelaxed && spoil_captures()) {
    violate(kCaptureUnsupported, "called during a global capture, outside the relaxed mode");
  }
}

void check_device(int device) {
  if (device < 0 || device >= state().machine.device_count) throw Refusal{kInvalidDevice};
}

}  // namespace

State& state() {
  static auto* const instance = new State;
  return *instance;
}

cu::Code call(const char* symbol, unsigned rules, const std::function<void()>& body) {
  State& s = state();
  const std::lock_guard lock(s.mutex);
  running = symbol;
  ++s.clock;
  ++s.calls[symbol];
  const auto stuck = [&] { return s.illegal_address && (rules & kNeedsContext) == kNeedsContext; };
  try {
    check(rules);
    const cu::Code failure = stuck() ? kIllegalAddress : planned_failure(symbol);
    if (failure == cu::kSuccess || (rules & kGivesUp) != 0) body();
    return stuck() ? kIllegalAddress : failure;
  } catch (const Refusal& refusal) {
    return refusal.code;
  }
}

void violate(cu::Code code, const std::string& what) {
  state().violations.push_back(fmt::format("{}: {}", running, what));
  throw Refusal{code};
}

int current_device() { return context_stack.at(context_depth - 1); }

void reset(const Machine& machine) {
  State& s = state();
  const std::lock_guard lock(s.mutex);
  s.machine = machine;
  s.illegal_address = false;
  s.violations.clear();
  s.calls.clear();
  s.uploaded = 0;
  s.failure = {};
  s.always_failing.clear();
  s.foreign.clear();
}

std::vector<std::string> take_violations() {
  const std::lock_guard lock(state().mutex);
  return std::exchange(state().violations, {});
}

std::vector<std::string> leaks() {
  State& s = state();
  const std::lock_guard lock(s.mutex);
  std::vector<std::string> found;
  const auto note = [&found](size_t count, std::string_view what) {
    if (count > 0) found.push_back(fmt::format("{} {}", count, what));
  };
  std::array<size_t, 3> blocks{};
  for (const auto& [address, block] : s.blocks) ++blocks.at(block.kind);
  note(blocks[Block::kMapping], "mappings");
  note(blocks[Block::kAllocation], "device allocations");
  note(blocks[Block::kPinned], "pinned allocations");
  note(s.reservations.size(), "address reservations");
  note(s.handles.size(), "physical handles");
  note(s.streams.size(), "streams");
  note(s.events.size(), "events");
  note(s.modules.size(), "modules");
  for (const auto& [device, count] : s.retained) note(count, "retained contexts");
  note(context_depth, "contexts pushed on this thread");
  note(capture_mode == kCaptureModeGlobal ? 0 : 1, "changed capture mode on this thread");
  return found;
}

uint64_t call_count(const std::string& symbol) {
  const std::lock_guard lock(state().mutex);
  uint64_t total = 0;
  for (const auto& [name, count] : state().calls) {
    if (symbol.empty() || name == symbol) total += count;
  }
  return total;
}

uint64_t uploaded_bytes() {
  const std::lock_guard lock(state().mutex);
  return state().uploaded;
}

void fail_call(uint64_t nth, cu::Code code, const std::string& symbol) {
  const std::lock_guard lock(state().mutex);
  state().failure = {nth, code, symbol, false};
}

bool failure_delivered() {
  const std::lock_guard lock(state().mutex);
  return state().failure.delivered;
}

void fail_always(const std::string& symbol, cu::Code code) {
  const std::lock_guard lock(state().mutex);
  state().always_failing.erase(symbol);
  if (code != cu::kSuccess) state().always_failing[symbol] = code;
}

}  // namespace fake_cuda

using namespace fake_cuda;

cu::Code cuInit(unsigned flags) {
  return call(__func__, kAnyTime, [&] {
    require(flags == 0, "flags must be 0");
    if (state().machine.device_count == 0) throw Refusal{kNoDevice};
    state().process = getpid();
  });
}

// Not counted and never failed, so that planned failures do not shift.
cu::Code cuGetErrorName(cu::Code code, const char** name) {
  static const std::map<cu::Code, const char*> names{
      {kInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {cu::kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
      {kNoDevice, "CUDA_ERROR_NO_DEVICE"},
      {kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
      {kIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {kUnknownError, "CUDA_ERROR_UNKNOWN"}};
  *name = names.contains(code) ? names.at(code) : nullptr;
  return *name != nullptr ? cu::kSuccess : kInvalidValue;
}

cu::Code cuDriverGetVersion(int* version) {
  return call(__func__, kAnyTime, [&] { *version = state().machine.driver_version; });
}

cu::Code cuDeviceGetCount(int* count) {
  return call(__func__, kNeedsInit, [&] { *count = state().machine.device_count; });
}

cu::Code cuDeviceGet(int* device, int ordinal) {
  return call(__func__, kNeedsInit, [&] {
    check_device(ordinal);
    *device = ordinal;
  });
}

cu::Code cuDeviceGetAttribute(int* value, int attribute, int device) {
  return call(__func__, kNeedsInit, [&] {
    check_device(device);
    const Machine& machine = state().machine;
    const std::map<int, int> known{{cu::kComputeMajor, machine.compute_major},
                                   {cu::kComputeMinor, machine.compute_minor},
                                   {cu::kVirtualMemorySupported, machine.virtual_memory ? 1 : 0}};
    require(known.contains(attribute), "the fake has no attribute {}", attribute);
    *value = known.at(attribute);
  });
}

cu::Code cuDeviceGetName(char* name, int capacity, int device) {
  return call(__func__, kNeedsInit, [&] {
    check_device(device);
    std::snprintf(name, capacity, "Fake GPU %d", device);
  });
}

cu::Code cuDevicePrimaryCtxRetain(cu::Context* context, int device) {
  return call(__func__, kNeedsInit, [&] {
    check_device(device);
    ++state().retained[device];
    *context = reinterpret_cast<cu::Context>(kFirstContext + device);
  });
}

cu::Code cuDevicePrimaryCtxRelease_v2(int device) {
  return call(__func__, kNeedsInit | kGivesUp, [&] {
    require(state().retained[device] > 0, "the context is not retained");
    --state().retained[device];
  });
}

cu::Code cuCtxPushCurrent_v2(cu::Context context) {
  return call(__func__, kNeedsInit, [&] {
    const auto device = static_cast<int>(reinterpret_cast<uintptr_t>(context) - kFirstContext);
    require(state().retained[device] > 0, "the context is not retained");
    require(context_depth < context_stack.size(), "contexts are pushed and never popped");
    context_stack.at(context_depth++) = device;
  });
}

cu::Code cuCtxPopCurrent_v2(cu::Context* context) {
  return call(__func__, kNeedsInit | kGivesUp, [&] {
    require(context_depth > 0, "no context is current");
    if (context != nullptr) {
      *context = reinterpret_cast<cu::Context>(kFirstContext + current_device());
    }
    --context_depth;
  });
}

cu::Code cuThreadExchangeStreamCaptureMode(int* mode) {
  const unsigned rules = *mode == cu::kCaptureModeRelaxed ? kNeedsInit : kNeedsInit | kGivesUp;
  return call(__func__, rules, [&] { std::swap(*mode, capture_mode); });
}
