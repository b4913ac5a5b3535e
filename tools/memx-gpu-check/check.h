// The parts of memx-gpu-check.
#pragma once

#include "gpu/feed/feed.h"

namespace memx::gpu_check {

/// An open model and the device that it is tried on. For one thread.
struct Subject {
  std::shared_ptr<gpu::Device> device;
  std::vector<std::string> names;
  std::vector<gpu::HostTensor> tensors;
  /// All the tensors, a layer at a time.
  std::vector<gpu::TensorRun> layers;
  gpu::FeedOptions options;

  uint64_t bytes_of(gpu::TensorRun run) const;
  uint64_t total_bytes() const { return bytes_of({0, tensors.size()}); }
  uint64_t largest_layer_bytes() const;
};

/// Writes a capsule of about `size` bytes of BF16 layers, and a few tensors for each other codec.
Status generate_model(const std::string& path, uint64_t size);

/// Compares every byte that feeds deliver with the CPU's. EBADMSG names the first that differs.
Status check_bytes(const Subject& subject);

/// Returns whether all the targets were met.
Result<bool> measure_speed(const Subject& subject);

void print_row(std::string_view title, std::string_view result);

}  // namespace memx::gpu_check
