#include <cstring>
#include "core/codec/codec.h"
#include "core/codec/kernels.h"
#include "tests/fuzz/target.h"

namespace memx::test {
namespace {

struct alignas(kDiskBlock) Page {
  std::array<std::byte, kPageSize> bytes;
};

// Every instruction set and both kinds of store must agree. Returns the page, or null if it is
// refused.
const Page* decode_every_way(Codec codec, Bytes encoded) {
  static std::vector<std::unique_ptr<Decoder>> decoders;
  if (decoders.empty()) {
    for (const codecs::Kernels* kernels : codecs::supported_kernels()) {
      decoders.push_back(std::make_unique<Decoder>(*kernels));
    }
  }
  // A copy of just that size, so that the sanitizer sees a read past its end.
  const std::vector<std::byte> exact(encoded.begin(), encoded.end());
  static Page first;
  static Page other;
  const bool valid = decoders.front()->decode({codec, exact}, first.bytes).ok();
  for (const std::unique_ptr<Decoder>& decoder : decoders) {
    for (const auto stores : {Decoder::Stores::kCached, Decoder::Stores::kStreaming}) {
      std::memset(&other, 0xa5, sizeof other);
      MEMX_CHECK(decoder->decode({codec, exact}, other.bytes, stores).ok() == valid);
      Decoder::finish_streaming();
      MEMX_CHECK(!valid || std::memcmp(&first, &other, sizeof first) == 0);
    }
  }
  return valid ? &first : nullptr;
}

void encode_then_damage(Bytes input) {
  const Hint hint{static_cast<Element>(take<uint8_t>(input) % 7),
                  static_cast<Role>(take<uint8_t>(input) % 4),
                  static_cast<uint8_t>(take<uint8_t>(input) % 10), take<uint8_t>(input) % 2 == 1};
  const auto place = take<uint16_t>(input);
  const auto flips = take<std::byte>(input);
  const auto cut = take<uint8_t>(input);
  const Bytes plain = input.first(std::min(input.size(), kPageSize));

  static Encoder encoder;
  const EncodedPage encoded = encoder.encode(plain, hint);
  const Page* decoded = decode_every_way(encoded.codec, encoded.bytes);
  MEMX_CHECK(decoded != nullptr && as_text(decoded->bytes).starts_with(as_text(plain)));

  std::vector<std::byte> damaged(encoded.bytes.begin(), encoded.bytes.end());
  damaged.resize(left_after(damaged.size(), cut));
  if (!damaged.empty()) damaged[place % damaged.size()] ^= flips;
  decode_every_way(encoded.codec, damaged);
}

}  // namespace

// The first byte is a codec for the rest. 255 has the rest encoded first, since mutation alone
// seldom arrives at an encoding that is nearly valid.
void fuzz(Bytes input) {
  const auto codec = take<uint8_t>(input);
  if (codec == 255) {
    encode_then_damage(input);
  } else {
    decode_every_way(static_cast<Codec>(codec), input);
  }
}

}  // namespace memx::test
