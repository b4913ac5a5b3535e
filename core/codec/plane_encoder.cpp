#include "core/codec/plane_encoder.h"

#include <algorithm>

#include "core/codec/sample.h"

namespace memx::codecs {

void PlaneEncoder::load(Octets plain, Shape shape) {
  const size_t width = width_of(shape);
  shape_ = shape;
  count_ = divide_up(plain.size(), width);
  origin_.reset();
  next_page_ = reinterpret_cast<uintptr_t>(plain.data() + plain.size());

  uint8_t* planes = planes_.plane(shape, 0);
  const size_t blocks = plain.size() / (width * kBlock);
  kernels_.split(shape, plain.data(), blocks, planes, PlaneBuffer::stride(shape));
  if (const Octets rest = plain.subspan(blocks * width * kBlock); !rest.empty()) {
    std::array<uint8_t, kMaxWidth * kBlock> last{};
    std::memcpy(last.data(), rest.data(), rest.size());
    kernels_.split(shape, last.data(), 1, planes + blocks * kBlock, PlaneBuffer::stride(shape));
  }
}

void PlaneEncoder::load_differences(Octets plain) {
  const size_t whole = plain.size() / 2;
  const size_t count = divide_up(plain.size(), 2);
  const auto value = [&](size_t i) { return read_number<uint16_t>(&plain[2 * i]); };
  const auto put = [&](size_t i, int difference) {
    write_number(&spare_[2 * i], static_cast<uint16_t>(difference + kDeltaBias));
  };
  // The first difference copies the second, which keeps the planes of an even ramp constant.
  const int first_difference = whole >= 2 ? value(1) - value(0) : 0;
  put(0, first_difference);
  for (size_t i = 1; i < whole; ++i) put(i, value(i) - value(i - 1));
  if (whole > 0 && count > whole) put(whole, plain.back() - value(whole - 1));

  load({spare_.data(), 2 * count}, Shape::kTwoBytes);
  origin_ = static_cast<uint16_t>((whole > 0 ? value(0) : plain[0]) - first_difference);
}

size_t PlaneEncoder::encode(const Recipe& recipe, Scratch& out) {
  PlanesHeader header{static_cast<uint16_t>(count_), shape_, 0};
  uint8_t* end = out.data() + sizeof header;
  if (origin_) {
    write_number(end, *origin_);
    end += sizeof *origin_;
  }
  const size_t width = width_of(shape_);
  for (size_t index = width; index-- > 0;) {
    const Octets plane(planes_.plane(shape_, index), count_);
    const Method method = encode_plane(plane, index == width - 1, recipe, end);
    header.methods |= static_cast<uint8_t>(static_cast<unsigned>(method) << 2 * index);
  }
  write_number(out.data(), header);
  return end - out.data();
}

Method PlaneEncoder::encode_plane(Octets plane, bool top, const Recipe& recipe, uint8_t*& out) {
  const uint8_t varying = kernels_.varying_bits(plane);
  if (varying == 0) {
    *out++ = plane[0];
    return Method::kConstant;
  }

  uint8_t field = recipe.top_field;
  if (!top && field != 0)
    field = recipe.tier_every_plane || looks_pruned(kernels_, plane) ? 0xFF : 0;
  size_t size = pack(plane, varying, field, recipe.bit_planes, out);
  Method method = size == kNoFit ? Method::kRaw : Method::kPacked;
  size = std::min(size, plane.size());

  const auto keep_if_smaller = [&](size_t frame_size) {
    if (frame_size == kNoFit || sizeof(uint16_t) + frame_size >= size) return;
    write_number(out, static_cast<uint16_t>(frame_size));
    std::memcpy(out + sizeof(uint16_t), spare_.data(), frame_size);
    size = sizeof(uint16_t) + frame_size;
    method = Method::kZstd;
  };
  if (recipe.entropy && top) keep_if_smaller(zstd_.encode_literals(plane, spare_));
  if (recipe.zstd_level > 1 ||
      (recipe.zstd_level == 1 && (looks_skewed(plane) || looks_repetitive(kernels_, plane)))) {
    keep_if_smaller(zstd_.encode(plane, spare_, recipe.zstd_level));
  }

  if (method == Method::kRaw) std::memcpy(out, plane.data(), size);
  out += size;
  return method;
}

size_t PlaneEncoder::pack(Octets plane, uint8_t varying, uint8_t field, bool bit_planes,
                          uint8_t* out) {
  const size_t slice_size = bit_plane_size(plane.size());
  const auto slices = [&](uint8_t bits) { return std::popcount(bits) * slice_size; };

  uint8_t sliced = varying;
  size_t size = bit_planes ? kNoTiersSize + slices(sliced) : plane.size();
  bool tiered = false;
  if (field != 0) {
    // Bits that never change ride along in the symbols for nothing.
    const auto outside = static_cast<uint8_t>(varying & ~field);
    const size_t tiers_size = tiers_.prepare(plane, static_cast<uint8_t>(~outside), next_page_);
    tiered = tiers_size != kNoFit && tiers_size + slices(outside) < size;
    if (tiered) {
      sliced = outside;
      size = tiers_size + slices(sliced);
    }
  }
  size += sizeof sliced;
  if (size >= plane.size()) return kNoFit;

  *out++ = sliced;
  out = tiered ? tiers_.write(out) : write_no_tiers(static_cast<uint8_t>(plane[0] & ~sliced), out);
  for (unsigned bit = 1; bit <= sliced; bit <<= 1) {
    if ((sliced & bit) == 0) continue;
    kernels_.pack_bit(plane.data(), plane.size(), static_cast<uint8_t>(bit), out);
    out += slice_size;
  }
  return size;
}

}  // namespace memx::codecs
