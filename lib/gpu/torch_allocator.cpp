// Memory for PyTorch's tensors that VBAR pages give way to.
#include <atomic>
#include <map>
#include <mutex>

#include "core/log.h"
#include "core/must_finish.h"
#include "core/sys/imports.h"
#include "gpu/driver.h"
#include "lib/boundary.h"
#include "memx.h"

namespace memx {
namespace {

/// Holds PyTorch's caching allocator, which takes its segments from the CUDA runtime.
constexpr const char* kTorchLibrary = "libc10_cuda.so";
// The runtime's codes.
constexpr int kSuccess = 0;
constexpr int kOutOfMemory = 2;

/// Stands between that allocator and the runtime. A MemPool would need no such means, but inside
/// one PyTorch never gives an idle segment back, not even when it is refused a new one.
class Segments {
 public:
  /// Never destroyed: tensors are freed during exit.
  static Segments& instance() {
    static auto* const segments = new Segments;
    return *segments;
  }

  Status attach() {
    const std::lock_guard lock(mutex_);
    if (!redirected_) MEMX_TRY(redirect().in("cannot reach PyTorch's allocator"));
    redirected_ = true;
    ++attachments_;
    return {};
  }

  Status detach() {
    const std::lock_guard lock(mutex_);
    if (attachments_ == 0) return fail(EINVAL, "memx is not attached to PyTorch's allocator");
    --attachments_;
    return {};
  }

 private:
  Status redirect() {
    MEMX_ASSIGN(const sys::Import device, sys::Import::find(kTorchLibrary, "cudaGetDevice"));
    MEMX_ASSIGN(const sys::Import allocating, sys::Import::find(kTorchLibrary, "cudaMalloc"));
    MEMX_ASSIGN(const sys::Import freeing, sys::Import::find(kTorchLibrary, "cudaFree"));
    // After a failure half way, a target would be our own function.
    if (runtime_free_ == nullptr) {
      runtime_device_ = reinterpret_cast<decltype(runtime_device_)>(device.target());
      runtime_allocate_ = reinterpret_cast<decltype(runtime_allocate_)>(allocating.target());
      runtime_free_ = reinterpret_cast<decltype(runtime_free_)>(freeing.target());
    }
    MEMX_TRY(freeing.redirect(reinterpret_cast<void*>(free)));
    return allocating.redirect(reinterpret_cast<void*>(allocate));
  }

  static int allocate(void** out, size_t size) {
    Segments& self = instance();
    if (self.attachments_ == 0 || size == 0) return self.runtime_allocate_(out, size);
    int device = 0;
    if (const int code = self.runtime_device_(&device)) return code;
    *out = memx_gpu_torch_alloc(size, device, nullptr);
    if (*out == nullptr) {
      // PyTorch frees its idle segments and asks again, so this need not be the end.
      log(LogLevel::kInfo, memx_last_error());
      return kOutOfMemory;
    }
    const NoFork no_fork;
    const MustFinish must_finish;
    const std::lock_guard lock(self.mutex_);
    self.device_of_[*out] = device;
    return kSuccess;
  }

  static int free(void* data) {
    Segments& self = instance();
    const std::optional<int> device = self.take_back(data);
    if (!device) return self.runtime_free_(data);
    memx_gpu_torch_free(data, 0, *device, nullptr);
    return kSuccess;
  }

  std::optional<int> take_back(void* data) {
    const NoFork no_fork;
    const std::lock_guard lock(mutex_);
    const auto entry = device_of_.extract(data);
    return entry ? std::optional(entry.mapped()) : std::nullopt;
  }

  // Set before the redirection, and then constant.
  int (*runtime_device_)(int*) = nullptr;
  int (*runtime_allocate_)(void**, size_t) = nullptr;
  int (*runtime_free_)(void*) = nullptr;

  std::mutex mutex_;
  /// For good, since segments outlive an attachment.
  bool redirected_ = false;
  std::atomic<size_t> attachments_ = 0;
  std::map<void*, int> device_of_;
};

}  // namespace
}  // namespace memx

int memx_gpu_torch_attach() {
  return memx::guarded([] {
    MEMX_TRY(memx::gpu::load_driver());
    return memx::Segments::instance().attach();
  });
}

int memx_gpu_torch_detach() {
  return memx::guarded([] { return memx::Segments::instance().detach(); });
}

void* memx_gpu_torch_alloc(size_t size, int device, void* /*stream*/) {
  uint64_t address = 0;
  return memx_gpu_alloc(device, size, &address) == 0 ? reinterpret_cast<void*>(address) : nullptr;
}

void memx_gpu_torch_free(void* data, size_t /*size*/, int device, void* /*stream*/) {
  if (data != nullptr && memx_gpu_free(device, reinterpret_cast<uint64_t>(data)) != 0) {
    memx::log(memx::LogLevel::kWarning, memx_last_error());
  }
}
