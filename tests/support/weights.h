// Generated data for tests and benchmarks. A seed gives the same bytes on every machine.
#pragma once

#include <string>
#include <vector>

#include "core/units.h"

namespace memx::test {

/// Incompressible bytes.
std::vector<std::byte> random_bytes(size_t size, uint64_t seed);

/// BF16 values spread as trained weights are: bell-shaped around zero, with some outliers.
std::vector<std::byte> bf16_weights(size_t size, uint64_t seed);

struct GeneratedTensor {
  std::string name;
  /// Even. The contents are bf16_weights(size, the tensor's position in the list).
  size_t size;
};

/// Writes a safetensors file of one-dimensional BF16 tensors, holding one in memory at a time.
void write_generated_model(const std::string& path, const std::vector<GeneratedTensor>& tensors);

/// The tensors of a transformer with `layers` layers of a little over 8 MiB each.
std::vector<GeneratedTensor> transformer_tensors(size_t layers);

}  // namespace memx::test
