#include "core/codec/general.h"

#include <lz4.h>
#include <zstd.h>

#include <new>

namespace memx::codecs {
namespace {

size_t zstd_size(size_t result) { return ZSTD_isError(result) != 0 ? kNoFit : result; }

}  // namespace

size_t lz4_encode(Octets plain, MutableOctets out) {
  const int size = LZ4_compress_default(
      reinterpret_cast<const char*>(plain.data()), reinterpret_cast<char*>(out.data()),
      static_cast<int>(plain.size()), static_cast<int>(out.size()));
  return size > 0 ? static_cast<size_t>(size) : kNoFit;
}

size_t lz4_decode(Octets encoded, MutableOctets out) {
  const int size = LZ4_decompress_safe(
      reinterpret_cast<const char*>(encoded.data()), reinterpret_cast<char*>(out.data()),
      static_cast<int>(encoded.size()), static_cast<int>(out.size()));
  return size >= 0 ? static_cast<size_t>(size) : kNoFit;
}

ZstdEncoder::ZstdEncoder() : context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (context_ == nullptr) throw std::bad_alloc();
}

size_t ZstdEncoder::encode(Octets plain, MutableOctets out, int level) {
  return zstd_size(
      ZSTD_compressCCtx(context_.get(), out.data(), out.size(), plain.data(), plain.size(), level));
}

size_t ZstdEncoder::encode_literals(Octets plain, MutableOctets out) {
  // Level 1 steps through its input by the target length, so a page-long step finds no matches.
  // That turns Huffman coding off unless it is asked for, which takes an experimental parameter:
  // a library that drops it still writes valid frames, only too large to be chosen.
  constexpr ZSTD_cParameter kLiteralCompressionMode = ZSTD_c_experimentalParam5;
  ZSTD_CCtx* context = context_.get();
  ZSTD_CCtx_reset(context, ZSTD_reset_session_and_parameters);
  ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(context, ZSTD_c_targetLength, kPageSize);
  ZSTD_CCtx_setParameter(context, kLiteralCompressionMode, 1);
  return zstd_size(ZSTD_compress2(context, out.data(), out.size(), plain.data(), plain.size()));
}

ZstdDecoder::ZstdDecoder() : context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (context_ == nullptr) throw std::bad_alloc();
}

size_t ZstdDecoder::decode(Octets encoded, MutableOctets out) {
  // Other magic numbers would reach the library's decoders for its pre-1.0 formats.
  if (encoded.size() < 4 || read_number<uint32_t>(encoded.data()) != ZSTD_MAGICNUMBER ||
      ZSTD_findFrameCompressedSize(encoded.data(), encoded.size()) != encoded.size()) {
    return kNoFit;
  }
  return zstd_size(
      ZSTD_decompressDCtx(context_.get(), out.data(), out.size(), encoded.data(), encoded.size()));
}

}  // namespace memx::codecs
