#include "core/codec/codec.h"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace memx {

const char* codec_name(Codec codec) {
  switch (codec) {
    case Codec::kRaw:
      return "raw";
    case Codec::kZero:
      return "zero";
    case Codec::kLz4:
      return "lz4";
    case Codec::kZstd:
      return "zstd";
  }
  return nullptr;
}

uint8_t codec_family(Codec /*codec*/) { return 0; }

struct Encoder::Workspace {
  std::array<std::byte, kPageSize> out;
};

Encoder::Encoder() : workspace_(std::make_unique<Workspace>()) {}
Encoder::~Encoder() = default;

EncodedPage Encoder::encode(Bytes plain, Hint hint) {
  MEMX_CHECK(plain.size() <= kPageSize);
  if (std::ranges::all_of(plain, [](std::byte b) { return b == std::byte{0}; })) return {};
  std::byte* out = workspace_->out.data();
  const size_t limit = plain.size() - divide_up(plain.size(), 16);
  if (hint.effort > 0 || hint.role != Role::kUntyped) {
    const size_t size = ZSTD_compress(out, limit, plain.data(), plain.size(), 1);
    if (!ZSTD_isError(size)) return {Codec::kZstd, {out, size}};
  } else {
    const int size = LZ4_compress_default(reinterpret_cast<const char*>(plain.data()),
                                          reinterpret_cast<char*>(out),
                                          static_cast<int>(plain.size()), static_cast<int>(limit));
    if (size > 0) return {Codec::kLz4, {out, static_cast<size_t>(size)}};
  }
  return {Codec::kRaw, plain};
}

struct Decoder::Workspace {};

Decoder::Decoder() = default;
Decoder::~Decoder() = default;

Status Decoder::decode(EncodedPage page, PageOut out, Stores /*stores*/) {
  size_t size = SIZE_MAX;
  if (page.codec == Codec::kZero && page.bytes.empty()) size = 0;
  if (page.codec == Codec::kRaw && page.bytes.size() <= kPageSize) {
    std::ranges::copy(page.bytes, out.begin());
    size = page.bytes.size();
  }
  if (page.codec == Codec::kLz4) {
    size = LZ4_decompress_safe(reinterpret_cast<const char*>(page.bytes.data()),
                               reinterpret_cast<char*>(out.data()),
                               static_cast<int>(page.bytes.size()), kPageSize);
  }
  if (page.codec == Codec::kZstd) {
    size = ZSTD_decompress(out.data(), kPageSize, page.bytes.data(), page.bytes.size());
  }
  if (size > kPageSize) return fail(EIO, "a page is not a valid encoding");
  std::ranges::fill(out.subspan(size), std::byte{0});
  return {};
}

void Decoder::finish_streaming() { std::atomic_thread_fence(std::memory_order_seq_cst); }

}  // namespace memx
