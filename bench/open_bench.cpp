// The time that memx_model_open() takes for a model with very many tensors.
#include <benchmark/benchmark.h>
#include <memx.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "bench/files.h"
#include "bench/require.h"
#include "capsule/build.h"
#include "tests/support/weights.h"

namespace memx::bench {
namespace {

constexpr uint64_t kTensors = 100'000;
constexpr uint64_t kTensorSize = 64;

// As a mixture of experts names them, in the alphabetical order in which it is saved.
std::vector<test::GeneratedTensor> tensors() {
  constexpr const char* kParts[] = {"down_proj.weight", "gate_proj.weight", "up_proj.weight",
                                    "up_proj.weight_scale_inv"};
  std::vector<test::GeneratedTensor> all;
  all.reserve(kTensors);
  for (uint64_t i = 0; i < kTensors; ++i) {
    all.push_back(
        {fmt::format("model.layers.{}.mlp.experts.{}.{}", i / 1000, i % 1000 / 4, kParts[i % 4]),
         kTensorSize});
  }
  std::ranges::sort(all, {}, &test::GeneratedTensor::name);
  return all;
}

void make_safetensors(const std::string& path) { test::write_generated_model(path, tensors()); }

void make_capsule(const std::string& path) {
  make_safetensors(path + ".source");
  required(build_capsule(path + ".source", path));
}

void make_shards(const std::string& folder) {
  constexpr uint64_t kPerShard = kTensors / 100;
  std::filesystem::create_directory(folder);
  const std::vector<test::GeneratedTensor> all = tensors();
  std::ofstream index(folder + "/model.safetensors.index.json");
  index << R"({"weight_map": {)";
  for (uint64_t first = 0; first < kTensors; first += kPerShard) {
    const std::string name = fmt::format("model-{:05}-of-00100.safetensors", first / kPerShard + 1);
    const std::span some = std::span(all).subspan(first, kPerShard);
    test::write_generated_model(fmt::format("{}/{}", folder, name), {some.begin(), some.end()});
    for (const test::GeneratedTensor& tensor : some) {
      index << fmt::format("{}\n    \"{}\": \"{}\"", &tensor == all.data() ? "" : ",", tensor.name,
                           name);
    }
  }
  index << "}}";
}

void make_gguf(const std::string& path) {
  constexpr uint32_t kBf16 = 30;
  std::ofstream file(path);
  const auto put = [&](auto... values) {
    (file.write(reinterpret_cast<const char*>(&values), sizeof values), ...);
  };
  file << "GGUF";
  put(uint32_t{3}, kTensors, uint64_t{0});
  uint64_t offset = 0;
  for (const test::GeneratedTensor& tensor : tensors()) {
    put(uint64_t{tensor.name.size()});
    file << tensor.name;
    put(uint32_t{1}, kTensorSize / 2, kBf16, std::exchange(offset, offset + kTensorSize));
  }
  file << std::string(offset + kTensorSize, 'x');
}

void open_100000_tensors(benchmark::State& state, const char* name,
                         void (*make)(const std::string&)) {
  const std::string path = scratch_path(name);
  if (!std::filesystem::exists(path)) make(path);
  require(memx_set_budget(0));
  while (state.KeepRunning()) {
    memx_model_t* model = nullptr;
    require(memx_model_open(path.c_str(), 0, &model));
    if (memx_model_tensor_count(model) != kTensors) require(fail(EIO, "{}: lost tensors", path));
    memx_model_close(model);
  }
  state.counters["target_ms"] = 1000;
  state.SetLabel("generated");
}

void few_times(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(3)->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(open_100000_tensors, safetensors, "many.safetensors", make_safetensors)
    ->Apply(few_times);
BENCHMARK_CAPTURE(open_100000_tensors, in_100_shards, "many", make_shards)->Apply(few_times);
BENCHMARK_CAPTURE(open_100000_tensors, gguf, "many.gguf", make_gguf)->Apply(few_times);
BENCHMARK_CAPTURE(open_100000_tensors, capsule, "many.memx", make_capsule)->Apply(few_times);

}  // namespace
}  // namespace memx::bench
