// The choice of codec. docs/codecs.md gives the rules in prose.
#include <algorithm>

#include "core/codec/codec.h"
#include "core/codec/effort.h"
#include "core/codec/packed.h"
#include "core/codec/plane_encoder.h"
#include "core/codec/sample.h"
#include "core/codec/sparse.h"

namespace memx {

using namespace codecs;

namespace {

struct Traits {
  Shape shape;
  /// The exponent's bits in the top plane; 0 for integers.
  uint8_t exponent;
  /// For 16-bit floats, a quarter of the distance between two powers of two.
  int smooth_step = 0;
};

constexpr Traits traits_of(Element element) {
  switch (element) {
    case Element::kFp8E4M3:
      return {Shape::kOneByte, 0x78};
    case Element::kFp8E5M2:
      return {Shape::kOneByte, 0x7C};
    case Element::kFp16:
      return {Shape::kTwoBytes, 0x7C, 256};
    case Element::kBf16:
      return {Shape::kBf16, 0xFF, 32};
    case Element::kFp32:
      return {Shape::kFp32, 0xFF};
    case Element::kInt32:
      return {Shape::kFourBytes, 0};
    case Element::kBytes:
      break;
  }
  return {Shape::kOneByte, 0};
}

/// Decoders put the zeros back.
Octets without_trailing_zeros(Octets page) {
  size_t size = page.size();
  while (size >= 8 && read_number<uint64_t>(&page[size - 8]) == 0) size -= 8;
  while (size > 0 && page[size - 1] == 0) --size;
  return page.first(size);
}

}  // namespace

/// Runs a contest for one page at a time: each try_ method replaces the best encoding so far if
/// it finds a smaller one.
struct Encoder::Workspace {
 public:
  explicit Workspace(const Kernels& kernels) : kernels_(kernels), planes_(kernels, zstd_) {}

  EncodedPage encode(Bytes plain, Hint hint) {
    const Octets page(reinterpret_cast<const uint8_t*>(plain.data()), plain.size());
    content_ = without_trailing_zeros(page);
    if (content_.empty()) return {Codec::kZero, {}};
    best_ = {Codec::kRaw, plain};
    limit_ = plain.size() - divide_up(plain.size(), 16);
    loaded_ = false;

    const int effort = std::min<int>(hint.effort, kMaxEffort);
    if (hint.role == Role::kUntyped) {
      encode_untyped(effort);
    } else {
      traits_ = traits_of(hint.element);
      if (!try_sparse(page, hint.element) && !try_packed(hint)) encode_tensor(hint.role, effort);
    }
    return best_;
  }

 private:
  void encode_untyped(int effort) {
    try_lz4(Codec::kLz4);
    if (effort > 0 || (still_raw() && looks_skewed(content_))) try_zstd(Codec::kZstd, 1);
    if (effort > 1) try_zstd(Codec::kZstd, effort);
  }

  void encode_tensor(Role role, int effort) {
    const size_t width = width_of(traits_.shape);
    const bool is_float = traits_.exponent != 0;
    // Splitting first brings the page into the cache in order, which makes the looks cheap.
    load_planes();
    const bool repetitive = looks_repetitive(kernels_, content_);
    const bool smooth = width == 2 && looks_smooth(content_, traits_.smooth_step);
    if (smooth && role == Role::kKvCache && try_delta(1)) {
      if (effort > 1) try_delta(effort);
      return;
    }

    if (is_float) {
      try_planes(Codec::kTiered, {.top_field = traits_.exponent, .bit_planes = true});
    } else {
      if (width > 1) try_planes(Codec::kByteSplit, {.top_field = 0xFF, .tier_every_plane = true});
      try_planes(Codec::kBitPlanes, {.bit_planes = true});
    }

    // What follows decodes several times slower, so a narrow win is not worth having.
    if (!still_raw()) limit_ -= limit_ / 8;
    if (width == 2 && (smooth || still_raw())) try_delta(1);
    if (repetitive || !is_float || still_raw()) {
      try_lz4(Codec::kTensorLz4);
      if (limit_ > content_.size() / 4) {
        if (width > 1) try_zstd_split(1);
        if (width == 1 && looks_skewed(content_)) try_zstd(Codec::kTensorZstd, 1);
      }
    }
    if (effort > 0) reach_for_ratio(effort);
  }

  void reach_for_ratio(int effort) {
    // The highest effort takes any gain, such as the few percent that quantised weights give.
    if (!still_raw() || effort == kMaxEffort) limit_ = best_.bytes.size() - 1;
    if (width_of(traits_.shape) == 1) {
      offer(Codec::kTensorZstd, zstd_.encode_literals(content_, trial()));
    } else {
      if (traits_.exponent != 0) {
        try_planes(Codec::kEntropy,
                   {.top_field = traits_.exponent, .bit_planes = true, .entropy = true});
      }
      try_zstd_split(1);
    }
    try_zstd(Codec::kTensorZstd, 1);
    if (effort == kMaxEffort && traits_.shape == Shape::kTwoBytes) try_fp16_without_sign();

    // Higher levels only search harder for matches, and plain weights have none.
    if (effort == 1 || best_.codec == Codec::kTiered || best_.codec == Codec::kEntropy) return;
    if (best_.codec == Codec::kDeltaSplit) try_delta(effort);
    if (width_of(traits_.shape) > 1) try_zstd_split(effort);
    try_zstd(Codec::kTensorZstd, effort);
  }

  /// Cut as BF16 is, the coded plane trades the sign, which is noise, for a mantissa bit.
  void try_fp16_without_sign() {
    loaded_ = false;
    planes_.load(content_, Shape::kBf16);
    offer(Codec::kEntropy, planes_.encode({.bit_planes = true, .entropy = true}, trial()));
  }

  bool try_sparse(Octets page, Element element) {
    // An entry costs two bytes, which is a poor way to store the bytes of wider elements.
    const size_t most = page.size() / (element == Element::kBytes ? 8 : 32);
    return kernels_.count_nonzero(content_, most) <= most &&
           offer(Codec::kSparse, sparse_encode(content_, trial()));
  }

  /// Only while the page is still raw, when neither buffer is taken.
  bool try_packed(Hint hint) {
    return hint.packed && hint.element == Element::kBf16 &&
           offer(Codec::kPacked, packed_encode(kernels_, content_, buffers_[1], trial()));
  }

  void load_planes() {
    if (!loaded_) planes_.load(content_, traits_.shape);
    loaded_ = true;
  }

  void try_planes(Codec codec, const Recipe& recipe) {
    load_planes();
    offer(codec, planes_.encode(recipe, trial()));
  }

  void try_zstd_split(int level) {
    try_planes(
        Codec::kZstdSplit,
        {.top_field = traits_.exponent, .bit_planes = true, .entropy = true, .zstd_level = level});
  }

  bool try_delta(int level) {
    loaded_ = false;
    planes_.load_differences(content_);
    const Recipe recipe{
        .top_field = 0xFF, .tier_every_plane = true, .bit_planes = true, .zstd_level = level};
    return offer(Codec::kDeltaSplit, planes_.encode(recipe, trial()));
  }

  void try_lz4(Codec codec) { offer(codec, lz4_encode(content_, trial())); }
  void try_zstd(Codec codec, int level) { offer(codec, zstd_.encode(content_, trial(), level)); }

  /// The buffer that does not hold the best encoding. A page's first try always uses the same
  /// one, which so stays in the cache.
  Scratch& trial() {
    return buffers_[static_cast<const void*>(best_.bytes.data()) == buffers_[0].data() ? 1 : 0];
  }

  bool offer(Codec codec, size_t size) {
    if (size > limit_) return false;
    best_ = {codec, std::as_bytes(Octets(trial().data(), size))};
    limit_ = size - 1;
    return true;
  }

  bool still_raw() const { return best_.codec == Codec::kRaw; }

  const Kernels& kernels_;
  ZstdEncoder zstd_;
  Octets content_;
  Traits traits_{};
  EncodedPage best_;
  /// The largest size that would win.
  size_t limit_ = 0;
  /// Whether planes_ holds content_, rather than differences or an earlier page.
  bool loaded_ = false;
  PlaneEncoder planes_;
  std::array<Scratch, 2> buffers_;
};

Encoder::Encoder() : Encoder(fastest_kernels()) {}
Encoder::Encoder(const Kernels& kernels) : workspace_(std::make_unique<Workspace>(kernels)) {}
Encoder::~Encoder() = default;

EncodedPage Encoder::encode(Bytes plain, Hint hint) {
  MEMX_CHECK(plain.size() <= kPageSize);
  return workspace_->encode(plain, hint);
}

}  // namespace memx
