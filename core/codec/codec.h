// Encoding and decoding of single pages. docs/codecs.md gives the byte formats.
#pragma once

#include <memory>

#include "core/status.h"
#include "core/units.h"

namespace memx {

namespace codecs {
struct Kernels;
}

/// How a page is stored. Capsules hold these numbers, so they never change.
enum class Codec : uint8_t {
  kRaw = 0,
  kZero = 1,
  kLz4 = 2,
  kZstd = 3,
  /// Floats with their exponents in tiers of 2-bit codes.
  kTiered = 4,
  /// Floats with Huffman-coded exponents.
  kEntropy = 5,
  kByteSplit = 6,
  kBitPlanes = 7,
  kDeltaSplit = 8,
  kZstdSplit = 9,
  kSparse = 10,
  /// The bytes of kLz4 and kZstd, for a page of a tensor.
  kTensorLz4 = 11,
  kTensorZstd = 12,
  /// BF16 with a 4-bit code for each high byte: larger than kTiered, and faster to decode.
  kPacked = 13,
};

/// What a page holds, as far as it matters to the codecs.
enum class Element : uint8_t { kBytes, kFp8E4M3, kFp8E5M2, kFp16, kBf16, kFp32, kInt32 };

enum class Role : uint8_t {
  /// Not a tensor: only the raw, zero, lz4 and zstd codecs apply.
  kUntyped,
  kWeight,
  kKvCache,
  kOtherTensor,
};

struct Hint {
  Element element = Element::kBytes;
  Role role = Role::kUntyped;
  /// 0 favours speed. 1 to 9 reach for ratio, with entropy-coded exponents. Also kMaxEffort.
  uint8_t effort = 0;
  /// Asks for Codec::kPacked, at any effort. It applies to tensors of BF16, and a page that does
  /// not suit it is encoded as usual.
  bool packed = false;
};

/// At most kPageSize bytes; none for Codec::kZero.
struct EncodedPage {
  Codec codec = Codec::kZero;
  Bytes bytes;
};

/// The name that `memx-capsule info` prints; null if this version does not know the number.
const char* codec_name(Codec codec);

/// The transform family that memx_runtime.h reports: 0 for the untyped codecs, else 0x81 to 0x87.
uint8_t codec_family(Codec codec);

/// One per thread.
class Encoder {
 public:
  /// Uses the fastest kernels that the CPU has.
  Encoder();
  explicit Encoder(const codecs::Kernels& kernels);
  ~Encoder();

  /// Encodes up to a page. Below kMaxEffort, what would save less than 1/16 stays raw. A raw result
  /// is `plain` itself; any other is valid until the next call. Equal input gives equal bytes on
  /// every CPU (given the same versions of lz4 and zstd).
  EncodedPage encode(Bytes plain, Hint hint);

 private:
  struct Workspace;
  std::unique_ptr<Workspace> workspace_;
};

/// One per thread.
class Decoder {
 public:
  enum class Stores {
    /// For output that is read at once.
    kCached,
    /// Past the cache, for whole frames. Call finish_streaming() before publishing the output.
    kStreaming,
  };

  /// Uses the fastest kernels that the CPU has.
  Decoder();
  explicit Decoder(const codecs::Kernels& kernels);
  ~Decoder();

  /// Writes all of `out`, with zeros after the end of a short page. Stays in bounds on any input;
  /// EIO if that is not a valid encoding. `out` may have any alignment.
  Status decode(EncodedPage page, PageOut out, Stores stores = Stores::kCached);

  /// Orders this thread's streaming stores before its later ones.
  static void finish_streaming();

 private:
  struct Workspace;
  std::unique_ptr<Workspace> workspace_;
};

}  // namespace memx
