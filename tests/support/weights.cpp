#include "tests/support/weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>
#include <random>
#include <stdexcept>

namespace memx::test {

std::vector<std::byte> random_bytes(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::byte> bytes(size);
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, std::min(sizeof word, size - at));
  }
  return bytes;
}

std::vector<std::byte> bf16_weights(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::byte> bytes(size);
  for (size_t at = 0; at + 1 < size; at += 2) {
    // A sum of four uniform numbers is close to normal, and the same with every C++ library.
    const uint64_t bits = random();
    int sum = 0;
    for (int part = 0; part < 4; ++part) sum += static_cast<int>((bits >> (14 * part)) & 0x3FFF);
    const bool outlier = bits >> 60 == 0;
    const float value = static_cast<float>(sum - 2 * 0x3FFF) * (outlier ? 6e-6F : 2e-6F);
    const auto upper_half = static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
    std::memcpy(&bytes[at], &upper_half, sizeof upper_half);
  }
  return bytes;
}

void write_generated_model(const std::string& path, const std::vector<GeneratedTensor>& tensors) {
  std::string header = "{";
  size_t offset = 0;
  for (const GeneratedTensor& tensor : tensors) {
    header += fmt::format(R"({}"{}":{{"dtype":"BF16","shape":[{}],"data_offsets":[{},{}]}})",
                          header.size() > 1 ? "," : "", tensor.name, tensor.size / 2, offset,
                          offset + tensor.size);
    offset += tensor.size;
  }
  header += '}';
  header.resize(round_up(header.size(), 8), ' ');

  std::ofstream out(path, std::ios::binary | std::ios::trunc);
  const uint64_t header_size = header.size();
  out.write(reinterpret_cast<const char*>(&header_size), sizeof header_size) << header;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::vector<std::byte> data = bf16_weights(tensors[i].size, i);
    out.write(reinterpret_cast<const char*>(data.data()), std::ssize(data));
  }
  if (!out.flush()) throw std::runtime_error("cannot write " + path);
}

std::vector<GeneratedTensor> transformer_tensors(size_t layers) {
  constexpr size_t kRow = 640 * 2;
  const std::vector<GeneratedTensor> layer{
      {"input_layernorm", kRow},        {"self_attn.q_proj", 640 * kRow},
      {"self_attn.k_proj", 160 * kRow}, {"self_attn.v_proj", 160 * kRow},
      {"self_attn.o_proj", 640 * kRow}, {"post_attention_layernorm", kRow},
      {"mlp.gate_proj", 1651 * kRow},   {"mlp.up_proj", 1651 * kRow},
      {"mlp.down_proj", 1651 * kRow}};
  std::vector<GeneratedTensor> tensors;
  for (size_t number = 0; number < layers; ++number) {
    for (const auto& [name, size] : layer) {
      tensors.push_back({fmt::format("model.layers.{}.{}.weight", number, name), size});
    }
  }
  return tensors;
}

}  // namespace memx::test
