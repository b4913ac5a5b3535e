#include "bench/weights.h"

#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/codec/bf16_to_fp16.h"
#include "core/sys/file.h"
#include "tests/support/weights.h"

namespace memx::bench {
namespace {

/// The whole pages of the file's weight tensors of that type, up to kWorkingSet.
Result<Data> read_weights(const std::string& path, const Format& format) {
  MEMX_ASSIGN(const auto file, sys::File::open(path, sys::File::Caching::kBuffered));
  uint64_t header_size = 0;
  MEMX_TRY(file.read(0, std::as_writable_bytes(std::span(&header_size, 1))));
  if (header_size > 100 * kMiB) return fail(EINVAL, "{}: not a safetensors file", path);
  std::string header(header_size, ' ');
  MEMX_TRY(file.read(sizeof header_size, std::as_writable_bytes(std::span(header))));

  Data data;
  try {
    const auto tensors = nlohmann::json::parse(header);
    for (const auto& [name, tensor] : tensors.items()) {
      if (!name.ends_with("weight") || tensor.at("dtype") != format.dtype) continue;
      const auto [begin, end] = tensor.at("data_offsets").get<std::array<uint64_t, 2>>();
      const size_t size = std::min(round_down(end - begin, kPageSize), kWorkingSet - data.size());
      data.resize(data.size() + size);
      MEMX_TRY(file.read(sizeof header_size + header_size + begin, std::span(data).last(size)));
    }
  } catch (const nlohmann::json::exception& error) {
    return fail(EINVAL, "{}: not a safetensors file: {}", path, error.what());
  }
  return data;
}

/// BF16 values as `format`. FP32 gets random low bits, as trained weights have.
Data cast(Data bf16, const Format& format) {
  if (format.element == Element::kFp16) bf16_to_fp16(bf16, bf16);
  if (format.element != Element::kFp32) return bf16;
  Data wide = test::random_bytes(bf16.size(), 1);
  for (size_t i = 0; i < wide.size() / 4; ++i) std::memcpy(&wide[4 * i + 2], &bf16[2 * i], 2);
  return wide;
}

}  // namespace

Data weights(benchmark::State& state, const Format& format) {
  if (const char* path = std::getenv("MEMX_BENCH_MODEL"); path != nullptr && *path != '\0') {
    Result<Data> real = read_weights(path, format);
    if (!real.ok()) {
      state.SkipWithError(std::string(real.status().message()).c_str());
      return {};
    }
    state.SetLabel("real");
    if (!real->empty()) return *std::move(real);
  }
  state.SetLabel("generated");
  return cast(test::bf16_weights(16 * kMiB, 1), format);
}

sys::Mapping dram_filled_with(Bytes pattern) {
  sys::Mapping memory = *sys::Mapping::create(kWorkingSet, kFrameSize);
  sys::use_huge_pages(memory.bytes(), true);
  for (size_t at = 0; at < kWorkingSet; at += pattern.size()) {
    std::memcpy(memory.data() + at, pattern.data(), std::min(pattern.size(), kWorkingSet - at));
  }
  return memory;
}

}  // namespace memx::bench
