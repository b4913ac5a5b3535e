#include "tests/core/codec/pages.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>
#include <stdexcept>

#include "core/codec/effort.h"
#include "core/codec/kernels.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

template <class T>
T element_at(const Data& data, size_t index) {
  return codecs::read_number<T>(reinterpret_cast<const uint8_t*>(&data[index * sizeof(T)]));
}

/// Truncates; for magnitudes below the format's largest.
uint32_t small_float(double value, int exponent_bits, int mantissa_bits) {
  const int lowest = 2 - (1 << (exponent_bits - 1));
  const int exponent = value == 0 ? lowest : std::max(std::ilogb(value), lowest);
  const auto significand =
      static_cast<uint32_t>(std::ldexp(std::abs(value), mantissa_bits - exponent));
  const uint32_t sign = value < 0 ? 1U << (exponent_bits + mantissa_bits) : 0;
  return sign | (((exponent - lowest) << mantissa_bits) + significand);
}

std::vector<Example> make_examples() {
  using enum Element;
  using enum Codec;
  std::mt19937_64 random(7);
  const auto weight = [](Element element, uint8_t effort = 0) {
    return Hint{element, Role::kWeight, effort};
  };
  const Hint cache{kFp16, Role::kKvCache};
  const Data noise = random_bytes(kPageSize, 3);
  const Data bf16 = weight_page(kBf16);
  const Data fp16 = weight_page(kFp16);
  const auto bf16_at = [&](size_t i) { return element_at<uint16_t>(bf16, i); };
  const auto sine = [](double rate) {
    return elements<uint16_t>(
        [=](size_t i) { return small_float(std::sin(rate * static_cast<double>(i)), 5, 10); });
  };
  const auto widened_fp16 = [&](size_t i) {
    const uint32_t half = element_at<uint16_t>(fp16, i);
    return (half & 0x8000) << 16 | (((half & 0x7FFF) << 13) + (112 << 23));
  };
  const auto bytes = [](auto value) { return elements<uint8_t>(value); };
  const auto halves = [](auto value) { return elements<uint16_t>(value); };
  const auto words = [](auto value) { return elements<uint32_t>(value); };

  return {
      {"zeros", Data(kPageSize), weight(kBf16), kZero, 0},
      {"untyped noise", noise, {}, kRaw, kPageSize},
      {"BF16 noise", noise, weight(kBf16, 9), kRaw, kPageSize},
      {"untyped pattern", bytes([](size_t i) { return i % 251; }), {}, kLz4, 400},
      {"untyped weights", bf16, {}, kZstd, 13500},
      {"BF16 weights", bf16, weight(kBf16), kTiered, 11150},
      {"BF16 weights, effort 1", bf16, weight(kBf16, 1), kEntropy, 11050},
      {"FP16 weights", fp16, weight(kFp16), kTiered, 14200},
      {"FP16 weights, effort 9", fp16, weight(kFp16, 9), kEntropy, 14050},
      {"FP32 weights", weight_page(kFp32), weight(kFp32), kTiered, 13800},
      {"E4M3 weights", weight_page(kFp8E4M3), weight(kFp8E4M3), kTiered, 14000},
      {"E5M2 weights", weight_page(kFp8E5M2), weight(kFp8E5M2), kTiered, 12000},
      {"FP32 from BF16", words([&](size_t i) { return uint32_t{bf16_at(i)} << 16; }), weight(kFp32),
       kTiered, 5620},
      {"FP32 from FP16", words(widened_fp16), weight(kFp32), kTiered, 7150},
      {"pruned BF16", halves([&](size_t i) { return random() % 2 * bf16_at(i); }), weight(kBf16),
       kTiered, 9900},
      {"constant BF16", halves([](size_t) { return 0x3F80; }), weight(kBf16), kTiered, 6},
      {"short period", halves([&](size_t i) { return bf16_at(i % 7); }), weight(kBf16), kTensorLz4,
       150},
      {"repeated rows", halves([&](size_t i) { return bf16_at(i % 576); }), weight(kBf16),
       kTensorLz4, 1300},
      {"FP16 ramp", halves([](size_t i) { return 0x3C00 + i % 1024; }), cache, kDeltaSplit, 150},
      {"FP16 steep ramp", halves([](size_t i) { return i * 1001; }), cache, kDeltaSplit, 8},
      {"FP16 constant", halves([](size_t) { return 0x3C00; }), cache, kDeltaSplit, 8},
      {"FP16 slow sine", sine(0.001), cache, kDeltaSplit, 3000},
      {"FP16 faster sine", sine(0.05), cache, kDeltaSplit, 10000},
      {"rough FP16 cache", fp16, cache, kTiered, 14200},
      {"16-bit walk",
       halves([&, at = uint64_t{0}](size_t) mutable { return at += random() % 4096; }),
       weight(kBf16), kDeltaSplit, 13000},
      {"token ids", words([&](size_t) { return random() % 49152; }), weight(kInt32), kByteSplit,
       8200},
      {"signed offsets", words([&](size_t) { return random() % 200 - 100; }), weight(kInt32),
       kByteSplit, 7300},
      {"4-bit values", bytes([&](size_t) { return random() % 16; }), weight(kBytes), kBitPlanes,
       8200},
      {"mask", bytes([&](size_t) { return random() % 2; }), weight(kBytes), kBitPlanes, 2060},
      {"positions", words([](size_t i) { return 70000 + i; }), weight(kInt32), kZstdSplit, 500},
      {"INT8 weights", bytes([&](size_t i) {
         return std::bit_cast<float>(uint32_t{bf16_at(i / 2)} << 16) * 500 + 128 +
                static_cast<float>(random() % 16);
       }),
       weight(kBytes), kTensorZstd, 13000},
      {"nearly empty", bytes([](size_t i) { return i % 97 == 0; }), weight(kBytes), kSparse, 340},
      {"nearly empty, far apart", bytes([](size_t i) { return i % 5461 == 0; }), weight(kBytes, 9),
       kSparse, 140},
      {"end of a tensor", halves([&](size_t i) { return i < 2000 ? bf16_at(i) : 0; }),
       weight(kBf16), kTiered, 2800},
      {"packed BF16 weights", bf16, {kBf16, Role::kWeight, 0, true}, kPacked, 12400},
  };
}

template <class Coder>
std::deque<Coder>& one_per_kernel_set() {
  static std::deque<Coder> coders;
  if (coders.empty()) {
    for (const codecs::Kernels* kernels : codecs::supported_kernels())
      coders.emplace_back(*kernels);
  }
  return coders;
}

void require(bool condition, const char* failure) {
  if (!condition) throw std::runtime_error(failure);
}

}  // namespace

Data weight_page(Element element, uint64_t seed) {
  const Data bf16 = bf16_weights(2 * kPageSize, seed);
  std::mt19937_64 random(seed);
  const auto bits = [&](size_t i) {
    return uint32_t{element_at<uint16_t>(bf16, i)} << 16 | static_cast<uint16_t>(random());
  };
  const auto narrowed = [&](double scale, int exponent_bits, int mantissa_bits) {
    return [=](size_t i) {
      return small_float(scale * std::bit_cast<float>(bits(i)), exponent_bits, mantissa_bits);
    };
  };
  if (element == Element::kFp32) return elements<uint32_t>(bits);
  if (element == Element::kFp16) return elements<uint16_t>(narrowed(1, 5, 10));
  if (element == Element::kFp8E4M3) return elements<uint8_t>(narrowed(1024, 4, 3));
  if (element == Element::kFp8E5M2) return elements<uint8_t>(narrowed(1024, 5, 2));
  return {bf16.begin(), bf16.begin() + kPageSize};
}

const std::vector<Example>& examples() {
  static const std::vector<Example> all = make_examples();
  return all;
}

Data decode_everywhere(const Stored& stored) {
  struct alignas(64) Room : std::array<std::byte, kPageSize> {};
  const auto aligned = std::make_unique<Room>();
  Data shifted(kPageSize + 1);

  std::vector<Data> results;
  for (Decoder& decoder : one_per_kernel_set<Decoder>()) {
    for (const auto stores : {Decoder::Stores::kCached, Decoder::Stores::kStreaming}) {
      for (const PageOut out : {PageOut(*aligned), std::span(shifted).last<kPageSize>()}) {
        std::memset(out.data(), 0xA5, out.size());
        const Status status = decoder.decode(stored.page(), out, stores);
        Decoder::finish_streaming();
        require(status.ok() || status.code() == EIO, "a failure is not EIO");
        results.push_back(status.ok() ? Data(out.begin(), out.end()) : Data());
        require(results.back() == results.front(), "decoders disagree");
      }
    }
  }
  return results.front();
}

Stored round_trip(const Data& plain, Hint hint) {
  std::vector<Stored> results;
  for (Encoder& encoder : one_per_kernel_set<Encoder>()) {
    const EncodedPage page = encoder.encode(plain, hint);
    const bool smaller = hint.effort < kMaxEffort ? page.bytes.size() * 16 <= plain.size() * 15
                                                  : page.bytes.size() < plain.size();
    require(
        page.codec == Codec::kRaw ? page.bytes.data() == plain.data() : smaller || plain.empty(),
        "a page is neither left alone nor a sixteenth smaller");
    results.push_back({page.codec, {page.bytes.begin(), page.bytes.end()}});
    require(results.back() == results.front(), "encoders disagree");
  }
  Data expected = plain;
  expected.resize(kPageSize);
  require(decode_everywhere(results.front()) == expected, "the page did not come back");
  return results.front();
}

}  // namespace memx::test
