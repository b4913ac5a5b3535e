// What the host hands to the decode kernel. nvcc compiles this too, so it is plain C++17.
#pragma once

#include <cstdint>

namespace memx::gpu::decode {

inline constexpr char kKernelName[] = "memx_decode_pages";
/// Threads in a block. A block decodes one page.
inline constexpr uint32_t kLanes = 256;
inline constexpr uint32_t kPageBytes = 16384;
/// Of a batch, of each encoded page in it, and of the output.
inline constexpr uint32_t kAlignment = 16;

/// A batch is one of these for each page, then the encoded pages, each padded to kAlignment.
struct alignas(8) PageEntry {
  /// From the start of the batch.
  uint32_t offset;
  uint16_t size;
  uint8_t codec;
};

/// The kernel's one argument. Its addresses are the device's.
struct Job {
  const uint8_t* batch;
  /// Page i goes to out + i * kPageBytes, and the last one is cut off at out_size.
  uint8_t* out;
  /// Gets 1 plus the number of a page that is not a valid encoding.
  volatile uint32_t* refused;
  uint32_t batch_size;
  uint32_t out_size;
};

}  // namespace memx::gpu::decode
