#include "core/codec/bf16_to_fp16.h"

#include "core/check.h"
#include "core/codec/kernels.h"

namespace memx {

void bf16_to_fp16(Bytes in, MutableBytes out) {
  using codecs::kBlock;
  MEMX_CHECK(in.size() == out.size() && in.size() % 2 == 0);
  const auto convert = codecs::fastest_kernels().bf16_to_fp16;
  const size_t whole = round_down(in.size(), kBlock);
  convert(reinterpret_cast<const uint8_t*>(in.data()), whole / kBlock,
          reinterpret_cast<uint8_t*>(out.data()));
  if (const size_t rest = in.size() - whole; rest > 0) {
    std::array<uint8_t, kBlock> last{};
    std::memcpy(last.data(), &in[whole], rest);
    convert(last.data(), 1, last.data());
    std::memcpy(&out[whole], last.data(), rest);
  }
}

}  // namespace memx
