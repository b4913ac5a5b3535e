// Fails to compile if cuda_abi.h disagrees with the toolkit. Empty without one.
#if __has_include(<cuda.h>)
#include <cuda.h>

#include <type_traits>

#include "gpu/cuda_abi.h"

#if CUDA_VERSION >= 11030
namespace memx::gpu {
namespace {

/// Whether two types are passed and laid out alike.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_same_v<Ours, Theirs>) {
    return true;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_class_v<Ours> == std::is_class_v<Theirs> &&
           std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <class... Ours, class... Theirs>
constexpr bool takes(CUresult (*)(Theirs...)) {
  return (alike<Ours, Theirs>() && ...);
}

#define MEMX_CHECK_CALL(name, symbol, ...) static_assert(takes<__VA_ARGS__>(symbol), #symbol);
MEMX_CUDA_CALLS(MEMX_CHECK_CALL)

static_assert(alike<cu::Code, CUresult>());
static_assert(cu::kSuccess == CUDA_SUCCESS);
static_assert(cu::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(cu::kNotReady == CUDA_ERROR_NOT_READY);
static_assert(cu::kComputeMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(cu::kComputeMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(cu::kVirtualMemorySupported ==
              CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED);
static_assert(cu::kPointerMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(cu::kPointerRangeStart == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
static_assert(cu::kPointerRangeSize == CU_POINTER_ATTRIBUTE_RANGE_SIZE);
static_assert(cu::kHostMemory == CU_MEMORYTYPE_HOST);
static_assert(cu::kDeviceMemory == CU_MEMORYTYPE_DEVICE);
static_assert(cu::kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(cu::kEventDisableTiming == CU_EVENT_DISABLE_TIMING);
static_assert(cu::kHostAllocPortable == CU_MEMHOSTALLOC_PORTABLE);
static_assert(cu::kCaptureStatusNone == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(cu::kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(cu::kGranularityMinimum == CU_MEM_ALLOC_GRANULARITY_MINIMUM);
static_assert(cu::kAllocationPinned == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(cu::kLocationDevice == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(cu::kAccessReadWrite == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(offsetof(cu::Location, id) == offsetof(CUmemLocation, id));
static_assert(offsetof(cu::AllocationProperties, location) ==
              offsetof(CUmemAllocationProp, location));
static_assert(offsetof(cu::AllocationProperties, flags) ==
              offsetof(CUmemAllocationProp, allocFlags));
static_assert(offsetof(cu::Access, flags) == offsetof(CUmemAccessDesc, flags));

}  // namespace
}  // namespace memx::gpu
#endif
#endif
