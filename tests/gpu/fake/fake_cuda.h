// Controls the strict stand-in for libcuda.so.1. A program that links to it gets it from dlopen
// too.
//
// Stream work runs as late as the rules allow: when somebody waits for it, and then only what that
// wait covers. New memory holds junk. Device addresses are real addresses that the processor cannot
// touch. A broken rule fails the call and is kept for take_violations(). All of it is thread-safe.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "gpu/cuda_abi.h"

#pragma GCC visibility push(default)
namespace fake_cuda {

namespace cu = memx::gpu::cu;

struct Machine {
  int device_count = 1;
  /// Of each device.
  uint64_t memory_bytes = uint64_t{1} << 30;
  /// A power of two, and a multiple of the host's page.
  uint64_t granularity = uint64_t{2} << 20;
  uint64_t pinned_limit_bytes = UINT64_MAX;
  bool virtual_memory = true;
  int compute_major = 9;
  int compute_minor = 0;
  int driver_version = 13000;
};

/// Also forgets violations, counts, foreign memory, an illegal address and planned failures.
/// Objects that exist stay, and so do registered kernels.
void reset(const Machine& machine = {});

/// Memory that another process holds on the device.
void set_foreign_bytes(int device, uint64_t bytes);
/// Memory that this process holds on it.
uint64_t used_bytes(int device);

// ---- Reports ----

/// The rules that were broken since the last call.
std::vector<std::string> take_violations();
/// Everything that was created and not destroyed, retained contexts included.
std::vector<std::string> leaks();
/// Calls since reset(), of one exported symbol such as "cuMemAlloc_v2", or of all.
uint64_t call_count(const std::string& symbol = "");
/// Bytes that copies have moved from the host to a device since reset().
uint64_t uploaded_bytes();

// ---- Failures ----

inline constexpr cu::Code kUnknownError = 999;

/// Fails the `nth` call from now, counted from 1, of `symbol` or of all; 0 fails none. The call has
/// no effect, unless it only gives something up (a destroy, free, release or pop, or a return from
/// the relaxed capture mode): as with an error left by earlier work, that is still done.
void fail_call(uint64_t nth, cu::Code code = kUnknownError, const std::string& symbol = "");
/// Whether that call has come.
bool failure_delivered();
/// Fails every call of `symbol` until reset(), or until `code` is cu::kSuccess.
void fail_always(const std::string& symbol, cu::Code code);

// ---- Work ----

/// Operations that are queued and have not run.
size_t pending_work();
void run_all_work();

/// Device memory as it is now, without running queued work. A bad range is a violation.
std::vector<std::byte> peek(cu::Address address, size_t size);

/// Of streams, whose usual one is 0.
inline constexpr int kHighestPriority = -5;

/// One launch, when its turn has come.
struct Launch {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  int stream_priority;
  /// As they were at cuLaunchKernel.
  std::vector<std::vector<std::byte>> parameters;
  /// Lets the kernel use the range, which is device or pinned memory, through its own address until
  /// it returns. A range that has not been usable ever since the launch is a violation and an
  /// illegal address, and ends the kernel by an exception. Other device pages raise SIGSEGV.
  std::function<std::span<std::byte>(cu::Address address, size_t size)> access;

  template <class T>
  T parameter(size_t index) const {
    T value;
    std::memcpy(&value, parameters.at(index).data(), sizeof value);
    return value;
  }
};

/// Gives every module a function of that name. `body` runs once for a launch, and must not call
/// the driver or this header.
void register_kernel(const std::string& name, std::vector<size_t> parameter_sizes,
                     std::function<void(const Launch&)> body);

// ---- Graphs ----

enum class Graph : size_t {};

/// Captures in the global mode, as PyTorch does. Other streams join by waiting for its events.
void begin_capture(cu::Stream stream);
/// A capture that was spoiled, or that a stream joined and never rejoined, is a violation.
Graph end_capture(cu::Stream stream);
/// Queues the captured work again. Nothing of memx runs.
void replay(Graph graph, cu::Stream stream);

}  // namespace fake_cuda
#pragma GCC visibility pop
