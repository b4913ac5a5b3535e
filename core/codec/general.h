// The general-purpose coders, lz4 and zstd. Each call returns the size written, or kNoFit if the
// output is too small or the input is not valid.
#pragma once

#include <memory>

#include "core/codec/octets.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace memx::codecs {

size_t lz4_encode(Octets plain, MutableOctets out);
size_t lz4_decode(Octets encoded, MutableOctets out);

/// One per thread. Allocates its tables on first use; without memory, nothing fits.
class ZstdEncoder {
 public:
  ZstdEncoder();

  size_t encode(Octets plain, MutableOctets out, int level);
  /// For values that are skewed but independent, where chance matches cost more than they save.
  size_t encode_literals(Octets plain, MutableOctets out);

 private:
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> context_;
};

/// One per thread. Allocates only when constructed, so a fault can be served without memory.
class ZstdDecoder {
 public:
  ZstdDecoder();

  size_t decode(Octets encoded, MutableOctets out);

 private:
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> context_;
};

}  // namespace memx::codecs
