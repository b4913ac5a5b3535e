#include "core/codec/codec.h"

#include <array>

namespace memx {
namespace {

struct Description {
  const char* name;
  uint8_t family;
};

/// Indexed by Codec.
constexpr auto kDescriptions = std::to_array<Description>({
    {"raw", 0},
    {"zero", 0},
    {"lz4", 0},
    {"zstd", 0},
    {"tiered", 0x87},
    {"entropy", 0x87},
    {"byte-split", 0x81},
    {"bit-planes", 0x82},
    {"delta-split", 0x84},
    {"zstd-split", 0x86},
    {"sparse", 0x83},
    {"tensor-lz4", 0x85},
    {"tensor-zstd", 0x85},
    {"packed", 0x87},
});

Description describe(Codec codec) {
  const auto number = static_cast<size_t>(codec);
  return number < kDescriptions.size() ? kDescriptions[number] : Description{nullptr, 0};
}

}  // namespace

const char* codec_name(Codec codec) { return describe(codec).name; }

uint8_t codec_family(Codec codec) { return describe(codec).family; }

}  // namespace memx
