#include "gpu/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <mutex>

#include "core/log.h"

namespace memx::gpu {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";

constinit std::mutex load_mutex;
constinit Driver table;
constinit std::atomic<bool> loaded = false;
/// Threads in load_driver(): a child would inherit their lock, and half a driver.
constinit std::atomic<int> loading = 0;
constinit std::atomic<bool> forked = false;

const int fork_hook_error = pthread_atfork(nullptr, nullptr, [] {
  if (loaded || loading > 0) forked = true;
});

template <class Call>
Status resolve(void* library, Call& call) {
  call.unchecked = reinterpret_cast<decltype(call.unchecked)>(dlsym(library, call.symbol));
  if (call.unchecked != nullptr) return {};
  return fail(ENODEV, "{} lacks {}; update the NVIDIA driver", kLibrary, call.symbol);
}

Status load() {
  // Never closed: even a failed cuInit may have left threads and exit handlers behind.
  void* const library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return fail(ENODEV, "{}; install the NVIDIA driver, or give the container a GPU", dlerror());
  }
#define MEMX_RESOLVE_CALL(name, ...) MEMX_TRY(resolve(library, table.name));
  MEMX_CUDA_CALLS(MEMX_RESOLVE_CALL)
  if (const Status started = table.init(0); !started.ok()) {
    return fail(ENODEV,
                "{}; check nvidia-smi and CUDA_VISIBLE_DEVICES, and that this process was not "
                "forked from one that uses CUDA",
                started.message());
  }
  return {};
}

}  // namespace

bool in_forked_child() { return forked; }

Status check_not_forked() {
  if (!forked) return {};
  return fail(ENOTSUP,
              "this process was forked after memx had started CUDA, which does not work in a "
              "child; fork before the first GPU call, or start workers with exec or spawn");
}

Status driver_failure(const char* symbol, cu::Code code) {
  const char* name = nullptr;
  if (table.get_error_name.unchecked(code, &name) != cu::kSuccess || name == nullptr) {
    name = "an unknown error";
  }
  const int kind = code == cu::kOutOfMemory ? ENOMEM : code == cu::kNotReady ? EAGAIN : EIO;
  return fail(kind, "{} failed with {} ({})", symbol, name, code);
}

Status load_driver() {
  MEMX_TRY(check_not_forked());
  if (loaded) return {};
  if (fork_hook_error != 0) return system_failure(fork_hook_error, "register a fork hook");
  struct Loading {
    Loading() { ++loading; }
    ~Loading() { --loading; }
  } const counted;
  const std::lock_guard lock(load_mutex);
  if (!loaded) MEMX_TRY(load().in("no usable GPU"));
  loaded = true;
  return {};
}

bool driver_loaded() { return loaded && !forked; }

const Driver& driver() {
  MEMX_CHECK(loaded);
  return table;
}

void warn_if_failed(const Status& status) {
  if (!status.ok() && !forked) log(LogLevel::kWarning, status.message());
}

}  // namespace memx::gpu
