// An open model under a share of its size.
#pragma once

#include <benchmark/benchmark.h>
#include <memx.h>

#include <vector>

#include "bench/require.h"
#include "bench/support/read_bytes.h"

namespace memx::bench {

class Model {
 public:
  Model(const std::string& path, uint32_t flags, int64_t budget_permille) {
    require(memx_model_open(path.c_str(), flags, &model_));
    for (size_t i = 0; i < memx_model_tensor_count(model_); ++i) {
      memx_tensor_info_t info{};
      info.struct_size = sizeof info;
      require(memx_model_tensor_at(model_, i, &info));
      tensors.emplace_back(static_cast<const std::byte*>(info.data), info.size);
      size += info.size;
    }
    require(memx_set_budget(size * budget_permille / 1000));
  }
  Model(const Model&) = delete;
  ~Model() { memx_model_close(model_); }

  /// The same tensors in `memory`. Both get their pages by turns, since in a virtual machine pages
  /// that were taken at different times can differ in speed by a quarter.
  std::vector<Bytes> copy_to(MutableBytes memory) const {
    std::vector<Bytes> copies;
    for (const Bytes tensor : tensors) {
      benchmark::DoNotOptimize(read_every_byte(tensor));
      require(memx_model_copy(model_, tensor.data(), tensor.size(), memory.data()));
      copies.emplace_back(memory.first(tensor.size()));
      memory = memory.subspan(round_up(tensor.size(), 64));
    }
    return copies;
  }

  std::vector<Bytes> tensors;
  uint64_t size = 0;

 private:
  memx_model_t* model_ = nullptr;
};

inline uint64_t pass(const std::vector<Bytes>& tensors) {
  uint64_t sum = 0;
  for (const Bytes tensor : tensors) sum += read_every_byte(tensor);
  return sum;
}

inline memx_counters_t counters() {
  memx_counters_t now{};
  now.struct_size = sizeof now;
  require(memx_get_counters(&now));
  return now;
}

}  // namespace memx::bench
