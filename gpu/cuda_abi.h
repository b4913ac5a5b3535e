// The part of the CUDA driver's binary interface that memx uses, so that it builds without the
// toolkit. cuda_abi_check.cpp compares it with cuda.h where that is installed.
#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): the driver's own names, so handles need no casts.
struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUmod_st;
struct CUstream_st;
// NOLINTEND(readability-identifier-naming)

namespace memx::gpu::cu {

using Code = int;
using Address = uint64_t;
/// Physical memory, which has no address until it is mapped.
using Handle = uint64_t;
using Context = CUctx_st*;
using Event = CUevent_st*;
using Function = CUfunc_st*;
using Module = CUmod_st*;
/// Null is the legacy default stream.
using Stream = CUstream_st*;

inline constexpr Code kSuccess = 0;
inline constexpr Code kOutOfMemory = 2;
inline constexpr Code kNotReady = 600;

// Attributes of a device.
inline constexpr int kComputeMajor = 75;
inline constexpr int kComputeMinor = 76;
inline constexpr int kVirtualMemorySupported = 102;

// Attributes of a pointer, and the values of the first.
inline constexpr int kPointerMemoryType = 2;
inline constexpr int kPointerRangeStart = 11;
inline constexpr int kPointerRangeSize = 12;
inline constexpr unsigned kHostMemory = 1;
inline constexpr unsigned kDeviceMemory = 2;

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kHostAllocPortable = 1;
inline constexpr int kCaptureStatusNone = 0;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr int kGranularityMinimum = 0;
inline constexpr int kAllocationPinned = 1;
inline constexpr int kLocationDevice = 1;
inline constexpr int kAccessReadWrite = 3;

struct Location {
  int type = kLocationDevice;
  int id = 0;
};

struct AllocationProperties {
  int type = kAllocationPinned;
  int handle_types = 0;
  Location location;
  void* windows_metadata = nullptr;
  uint64_t flags = 0;
};

struct Access {
  Location location;
  int flags = kAccessReadWrite;
};

}  // namespace memx::gpu::cu

/// X(our name, the exported symbol, its parameters). Names without the suffix are older interfaces.
#define MEMX_CUDA_CALLS(X)                                                                         \
  X(init, cuInit, unsigned)                                                                        \
  X(get_error_name, cuGetErrorName, cu::Code, const char**)                                        \
  X(driver_get_version, cuDriverGetVersion, int*)                                                  \
  X(device_get_count, cuDeviceGetCount, int*)                                                      \
  X(device_get, cuDeviceGet, int*, int)                                                            \
  X(device_get_attribute, cuDeviceGetAttribute, int*, int, int)                                    \
  X(device_get_name, cuDeviceGetName, char*, int, int)                                             \
  X(primary_ctx_retain, cuDevicePrimaryCtxRetain, cu::Context*, int)                               \
  X(primary_ctx_release, cuDevicePrimaryCtxRelease_v2, int)                                        \
  X(ctx_push_current, cuCtxPushCurrent_v2, cu::Context)                                            \
  X(ctx_pop_current, cuCtxPopCurrent_v2, cu::Context*)                                             \
  X(ctx_get_priority_range, cuCtxGetStreamPriorityRange, int*, int*)                               \
  X(ctx_synchronize, cuCtxSynchronize)                                                             \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                                \
  X(mem_get_info, cuMemGetInfo_v2, size_t*, size_t*)                                               \
  X(mem_alloc, cuMemAlloc_v2, cu::Address*, size_t)                                                \
  X(mem_free, cuMemFree_v2, cu::Address)                                                           \
  X(mem_host_alloc, cuMemHostAlloc, void**, size_t, unsigned)                                      \
  X(mem_free_host, cuMemFreeHost, void*)                                                           \
  X(pointer_get_attributes, cuPointerGetAttributes, unsigned, int*, void**, cu::Address)           \
  X(mem_get_granularity, cuMemGetAllocationGranularity, size_t*, const cu::AllocationProperties*,  \
    int)                                                                                           \
  X(mem_address_reserve, cuMemAddressReserve, cu::Address*, size_t, size_t, cu::Address, uint64_t) \
  X(mem_address_free, cuMemAddressFree, cu::Address, size_t)                                       \
  X(mem_create, cuMemCreate, cu::Handle*, size_t, const cu::AllocationProperties*, uint64_t)       \
  X(mem_release, cuMemRelease, cu::Handle)                                                         \
  X(mem_map, cuMemMap, cu::Address, size_t, size_t, cu::Handle, uint64_t)                          \
  X(mem_unmap, cuMemUnmap, cu::Address, size_t)                                                    \
  X(mem_set_access, cuMemSetAccess, cu::Address, size_t, const cu::Access*, size_t)                \
  X(memcpy_htod_async, cuMemcpyHtoDAsync_v2, cu::Address, const void*, size_t, cu::Stream)         \
  X(memcpy_dtoh_async, cuMemcpyDtoHAsync_v2, void*, cu::Address, size_t, cu::Stream)               \
  X(memcpy_dtod_async, cuMemcpyDtoDAsync_v2, cu::Address, cu::Address, size_t, cu::Stream)         \
  X(memset_d8_async, cuMemsetD8Async, cu::Address, unsigned char, size_t, cu::Stream)              \
  X(stream_create, cuStreamCreateWithPriority, cu::Stream*, unsigned, int)                         \
  X(stream_destroy, cuStreamDestroy_v2, cu::Stream)                                                \
  X(stream_synchronize, cuStreamSynchronize, cu::Stream)                                           \
  X(stream_wait_event, cuStreamWaitEvent, cu::Stream, cu::Event, unsigned)                         \
  X(stream_is_capturing, cuStreamIsCapturing, cu::Stream, int*)                                    \
  X(event_create, cuEventCreate, cu::Event*, unsigned)                                             \
  X(event_destroy, cuEventDestroy_v2, cu::Event)                                                   \
  X(event_record, cuEventRecord, cu::Event, cu::Stream)                                            \
  X(event_query, cuEventQuery, cu::Event)                                                          \
  X(event_synchronize, cuEventSynchronize, cu::Event)                                              \
  X(module_load_data, cuModuleLoadData, cu::Module*, const void*)                                  \
  X(module_unload, cuModuleUnload, cu::Module)                                                     \
  X(module_get_function, cuModuleGetFunction, cu::Function*, cu::Module, const char*)              \
  X(launch_kernel, cuLaunchKernel, cu::Function, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, unsigned, cu::Stream, void**, void**)
