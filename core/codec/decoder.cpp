#include "core/codec/codec.h"
#include "core/codec/packed.h"
#include "core/codec/plane_decoder.h"
#include "core/codec/sparse.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace memx {

using namespace codecs;

struct Decoder::Workspace {
  explicit Workspace(const Kernels& chosen) : kernels(chosen), planes(chosen, zstd) {}

  /// Returns the size written, or kNoFit if the input is not valid.
  size_t decode(Codec codec, Octets encoded, uint8_t* out, bool streaming) {
    if (encoded.size() > kPageSize) return kNoFit;
    // These coders read back what they write, which streaming stores would make slow.
    const MutableOctets cached(streaming ? staging.data() : out, kPageSize);
    const auto publish = [&](size_t size) {
      return streaming && size != kNoFit ? copy(cached.first(size), out, streaming) : size;
    };
    switch (codec) {
      case Codec::kRaw:
        return copy(encoded, out, streaming);
      case Codec::kZero:
        return encoded.empty() ? 0 : kNoFit;
      case Codec::kLz4:
      case Codec::kTensorLz4:
        return publish(lz4_decode(encoded, cached));
      case Codec::kZstd:
      case Codec::kTensorZstd:
        return publish(zstd.decode(encoded, cached));
      case Codec::kSparse:
        return publish(sparse_decode(encoded, cached));
      case Codec::kPacked:
        return packed_decode(kernels, encoded, out, streaming);
      case Codec::kTiered:
      case Codec::kEntropy:
      case Codec::kByteSplit:
      case Codec::kBitPlanes:
      case Codec::kDeltaSplit:
      case Codec::kZstdSplit:
        return planes.decode(codec, encoded, out, streaming);
    }
    return kNoFit;
  }

  size_t copy(Octets from, uint8_t* out, bool streaming) const {
    merge_planes(kernels, Shape::kOneByte, {from.data()}, from.size(), out, streaming);
    return from.size();
  }

  void clear_after(size_t size, uint8_t* out, bool streaming) {
    const size_t cached_end = streaming ? round_up(size, kBlock) : kPageSize;
    std::memset(out + size, 0, cached_end - size);
    std::memset(staging.data(), 0, kPageSize - cached_end);
    copy({staging.data(), kPageSize - cached_end}, out + cached_end, streaming);
  }

  const Kernels& kernels;
  ZstdDecoder zstd;
  PlaneDecoder planes;
  Scratch staging;
};

Decoder::Decoder() : Decoder(fastest_kernels()) {}
Decoder::Decoder(const Kernels& kernels) : workspace_(std::make_unique<Workspace>(kernels)) {}
Decoder::~Decoder() = default;

Status Decoder::decode(EncodedPage page, PageOut out, Stores stores) {
  auto* to = reinterpret_cast<uint8_t*>(out.data());
  const bool streaming =
      stores == Stores::kStreaming && reinterpret_cast<uintptr_t>(to) % kBlock == 0;
  const Octets encoded(reinterpret_cast<const uint8_t*>(page.bytes.data()), page.bytes.size());
  const size_t size = workspace_->decode(page.codec, encoded, to, streaming);
  if (size == kNoFit) {
    const char* name = codec_name(page.codec);
    if (name != nullptr) return fail(EIO, "{} bytes are not a valid {} page", encoded.size(), name);
    return fail(EIO, "unknown codec {}: the page is damaged, or needs a newer memx",
                static_cast<int>(page.codec));
  }
  if (size < kPageSize) workspace_->clear_after(size, to, streaming);
  return {};
}

void Decoder::finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace memx
