#include <bit>
#include <cstring>
#include <random>

#include "capsule/capsule_writer.h"
#include "capsule/packing.h"
#include "capsule/tensor.h"
#include "tools/memx-gpu-check/check.h"

namespace memx::gpu_check {
namespace {

constexpr size_t kLayers = 16;
constexpr size_t kMatricesPerLayer = 4;

using Values = std::vector<std::byte>;

/// Pages are cut from these at random places, which is much faster than drawing every value.
template <class T, class Draw>
Values stock_of(size_t size, Draw draw) {
  Values values(size);
  for (size_t at = 0; at < size; at += sizeof(T)) {
    const auto value = static_cast<T>(draw());
    std::memcpy(&values[at], &value, sizeof value);
  }
  return values;
}

/// Not thread-safe.
class Generator {
 public:
  explicit Generator(CapsuleWriter writer) : writer_(std::move(writer)) {}

  Status write(uint64_t size) {
    std::normal_distribution<float> bell(0, 0.02F);
    const auto weight = [&] { return std::bit_cast<uint32_t>(bell(random_)); };
    const Values bf16 = stock_of<uint16_t>(kMiB, [&] { return weight() >> 16; });
    const uint64_t count = size / (kLayers * kMatricesPerLayer * 2);
    for (size_t layer = 0; layer < kLayers; ++layer) {
      MEMX_TRY(add(fmt::format("layers.{}.norm", layer), "BF16", 2, 1000, bf16));
      for (size_t matrix = 0; matrix < kMatricesPerLayer; ++matrix) {
        MEMX_TRY(add(fmt::format("layers.{}.w{}", layer, matrix), "BF16", 2, count + matrix, bf16));
      }
    }

    constexpr size_t kStock = 4 * kPageSize;
    constexpr size_t kCount = 2 * kPageSize + 5;
    const auto fp16 = [&] { return (random_() & 0x83FF) | (weight() >> 23 & 15) << 10; };
    const auto fp8 = [&] { return (random_() & 0x87) | (weight() >> 23 & 15) << 3; };
    const auto below = [&](uint64_t end) { return [this, end] { return random_() % end; }; };
    MEMX_TRY(add("fp32", "F32", 4, kCount, stock_of<uint32_t>(kStock, weight)));
    MEMX_TRY(add("fp16", "F16", 2, kCount, stock_of<uint16_t>(kStock, fp16)));
    MEMX_TRY(add("fp8", "F8_E4M3", 1, kCount, stock_of<uint8_t>(kStock, fp8)));
    MEMX_TRY(add("ids", "I32", 4, kCount, stock_of<uint32_t>(kStock, below(65536))));
    MEMX_TRY(add("nibbles", "U8", 1, kCount, stock_of<uint8_t>(kStock, below(16))));
    MEMX_TRY(add("noise", "U8", 1, kCount, stock_of<uint8_t>(kStock, below(256))));
    MEMX_TRY(add("zeros", "U8", 1, kCount, Values(kStock)));
    // The kernel cannot decode these, so the CPU has to.
    MEMX_TRY(add("entropy", "BF16", 2, kCount, bf16, {.effort = 3}));

    // More exceptions than a warp has lanes, with any high byte.
    const auto outliers = [&] { return random_() % 50 == 0 ? random_() : weight() >> 16; };
    MEMX_TRY(add("packed", "BF16", 2, kCount + 1000, bf16, {.packed = true}));
    MEMX_TRY(add("packed_outliers", "BF16", 2, kCount, stock_of<uint16_t>(kStock, outliers),
                 {.packed = true}));
    return writer_.finish().status();
  }

 private:
  Status add(std::string name, std::string dtype, size_t width, uint64_t count, const Values& stock,
             EncodingWishes wishes = {}) {
    const uint64_t size = width * count;
    const Hint hint{element_of(dtype), Role::kWeight, wishes.effort, wishes.packed};
    writer_.add_tensor({std::move(name), std::move(dtype), {count}, pages_ * kPageSize, size});
    for (uint64_t at = 0; at < size; at += kPageSize, ++pages_) {
      const size_t from = round_down(random_() % (stock.size() - kPageSize), width);
      const Bytes plain(&stock[from], std::min<uint64_t>(kPageSize, size - at));
      MEMX_TRY(writer_.append(encoder_.encode(plain, hint)));
    }
    return {};
  }

  CapsuleWriter writer_;
  Encoder encoder_;
  std::mt19937_64 random_{1};
  uint64_t pages_ = 0;
};

}  // namespace

Status generate_model(const std::string& path, uint64_t size) {
  MEMX_ASSIGN(CapsuleWriter writer, CapsuleWriter::create(path, sys::Existing::kRefuse));
  return Generator(std::move(writer)).write(size);
}

}  // namespace memx::gpu_check
