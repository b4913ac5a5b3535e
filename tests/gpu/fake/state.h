// What the parts of the fake driver share. One mutex guards all of it, and is held while work runs.
#pragma once

#include <fmt/core.h>

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "tests/gpu/fake/fake_cuda.h"

// The only exports besides fake_cuda.h. Older names without a suffix are missing on purpose.
#pragma GCC visibility push(default)
extern "C" {
namespace cu = memx::gpu::cu;
#define FAKE_DECLARE(name, symbol, ...) cu::Code symbol(__VA_ARGS__);
MEMX_CUDA_CALLS(FAKE_DECLARE)  // NOLINT(readability-identifier-naming): the driver's names.
}
#pragma GCC visibility pop

namespace fake_cuda {

inline constexpr cu::Code kInvalidValue = 1;
inline constexpr cu::Code kNotInitialized = 3;
inline constexpr cu::Code kNoDevice = 100;
inline constexpr cu::Code kInvalidDevice = 101;
inline constexpr cu::Code kInvalidContext = 201;
inline constexpr cu::Code kInvalidHandle = 400;
inline constexpr cu::Code kNotFound = 500;
inline constexpr cu::Code kIllegalAddress = 700;
inline constexpr cu::Code kCaptureUnsupported = 900;

/// Thrown to end a call with that code.
struct Refusal {
  cu::Code code;
};

struct Range {
  cu::Address start;
  uint64_t size;

  cu::Address end() const { return start + size; }
  bool overlaps(Range other) const { return start < other.end() && other.start < end(); }
};

/// Of cuMemCreate.
struct Physical {
  int device;
  uint64_t size;
  /// In State::backing_file.
  uint64_t file_offset;
};

/// Memory with an address.
struct Block {
  enum Kind { kMapping, kAllocation, kPinned };
  Kind kind;
  uint64_t size;
  int device;
  /// State::clock when `device` could first use it; a mapping starts without.
  std::optional<uint64_t> usable_since;
  std::shared_ptr<Physical> physical = {};
};

struct Queue;

/// The first `count` operations of a queue.
struct Point {
  std::shared_ptr<Queue> queue;
  uint64_t count = 0;
};

using Access = decltype(Launch::access);

struct Operation {
  std::string name;
  /// What it is known to use. A kernel says so only when it runs.
  std::vector<Range> ranges = {};
  std::function<void(const Access&)> run = {};
  std::optional<Point> waits_for = {};
  uint64_t queued_at = 0;
};

struct Capture {
  Queue* origin;
  std::vector<Operation> operations = {};
  /// For each stream, the operations that its next one comes after.
  std::map<Queue*, std::set<size_t>> seen = {};
  bool spoiled = false;
};

/// A stream. Events and waits keep it after it is destroyed.
struct Queue {
  int device;
  bool blocking;
  int priority = 0;
  std::deque<Operation> pending = {};
  uint64_t finished = 0;
  std::shared_ptr<Capture> capture = {};
};

struct EventState {
  int device;
  std::optional<Point> point = {};
  int polls = 0;
  /// If it was recorded in a capture: which, and the operations before it.
  std::shared_ptr<Capture> capture = {};
  std::set<size_t> captured_after = {};
};

struct Kernel {
  std::vector<size_t> parameter_sizes;
  std::function<void(const Launch&)> body;
};

struct Function {
  cu::Module module;
  std::string name;
};

struct State {
  std::mutex mutex;
  Machine machine;
  /// The process that called cuInit.
  std::optional<int> process;
  bool illegal_address = false;
  /// Counts calls, for good.
  uint64_t clock = 0;
  /// Handles of streams, events, modules and functions, none of which is used twice.
  uintptr_t last_handle = 0x1000;

  std::vector<std::string> violations;
  std::map<std::string, uint64_t> calls;
  uint64_t uploaded = 0;
  struct {
    uint64_t countdown = 0;
    cu::Code code = 0;
    std::string symbol;
    bool delivered = false;
  } failure;
  std::map<std::string, cu::Code> always_failing;

  std::map<int, int> retained;
  std::map<int, uint64_t> foreign;

  int backing_file = -1;
  uint64_t backing_size = 0;
  std::map<cu::Address, uint64_t> reservations;
  std::map<cu::Handle, std::shared_ptr<Physical>> handles;
  std::map<cu::Address, Block> blocks;

  /// Live streams, and destroyed ones that may have work left.
  std::vector<std::shared_ptr<Queue>> queues;
  std::map<cu::Stream, std::shared_ptr<Queue>> streams;
  std::map<int, std::shared_ptr<Queue>> default_streams;
  std::map<cu::Event, EventState> events;
  std::vector<std::vector<Operation>> graphs;

  std::map<std::string, Kernel> kernels;
  std::map<cu::Module, int> modules;
  std::map<cu::Function, Function> functions;
};

State& state();

template <class Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(state().last_handle += 16);
}

// ---- calls.cpp ----

enum Rules : unsigned {
  kAnyTime = 0,
  kNeedsInit = 1,
  kNeedsContext = 2 | kNeedsInit,
  /// Banned during a global capture, unless the thread is in the relaxed mode.
  kUnsafe = 4 | kNeedsContext,
  /// Takes effect even when it is made to fail.
  kGivesUp = 8,
};

/// Runs a driver call under the mutex, after the checks that all of them share.
cu::Code call(const char* symbol, unsigned rules, const std::function<void()>& body);

/// Notes a violation and ends the call.
[[noreturn]] void violate(cu::Code code, const std::string& what);

template <class... Args>
void require(bool rule, fmt::format_string<Args...> broken, Args&&... args) {
  if (!rule) violate(kInvalidValue, fmt::format(broken, std::forward<Args>(args)...));
}

int current_device();

// ---- memory.cpp ----

/// The block that holds the address, or the end of State::blocks.
std::map<cu::Address, Block>::iterator block_at(cu::Address address);
/// Whether `device` has been able to use all of the range since that time.
bool usable(Range range, int device, uint64_t since);
/// Lets the processor touch the device pages of a usable range, or no longer.
void expose(Range range, bool open);
uint64_t used_on(int device);

// ---- streams.cpp ----

std::shared_ptr<Queue> queue_of(cu::Stream stream);
void enqueue(const std::shared_ptr<Queue>& queue, Operation operation);
/// Runs the queue's work so far, and what that waits for.
void finish(const std::shared_ptr<Queue>& queue);
/// A violation if queued work uses the range.
void require_idle(Range range);
/// Returns whether there was a capture to spoil.
bool spoil_captures();

}  // namespace fake_cuda
