#include "core/codec/plane_decoder.h"

#include "core/codec/tiers.h"

namespace memx::codecs {
namespace {

/// The other codecs promise a decoder that has no zstd, such as a GPU's, that it can read them.
bool may_hold_zstd(Codec codec) {
  return codec == Codec::kEntropy || codec == Codec::kDeltaSplit || codec == Codec::kZstdSplit;
}

void sum_differences(uint16_t value, MutableOctets values) {
#pragma GCC unroll 4
  for (size_t at = 0; at < values.size(); at += 2) {
    value += static_cast<uint16_t>(read_number<uint16_t>(&values[at]) - kDeltaBias);
    write_number(&values[at], value);
  }
}

}  // namespace

void merge_planes(const Kernels& kernels, Shape shape, Planes planes, size_t count, uint8_t* out,
                  bool streaming) {
  kernels.merge(shape, planes, count / kBlock, out, streaming);
  const size_t rest = count % kBlock;
  if (rest == 0) return;

  const size_t width = width_of(shape);
  std::array<std::array<uint8_t, kBlock>, kMaxWidth> last_blocks{};
  for (size_t index = 0; index < width; ++index) {
    std::memcpy(last_blocks[index].data(), planes[index] + count - rest, rest);
    planes[index] = last_blocks[index].data();
  }
  std::array<uint8_t, kMaxWidth * kBlock> elements;
  kernels.merge(shape, planes, 1, elements.data(), false);
  std::memcpy(out + (count - rest) * width, elements.data(), rest * width);
}

size_t PlaneDecoder::decode(Codec codec, Octets encoded, uint8_t* out, bool streaming) {
  const bool differenced = codec == Codec::kDeltaSplit;
  Cursor input(encoded);
  const uint8_t* start = input.take(sizeof(PlanesHeader) + (differenced ? sizeof(uint16_t) : 0));
  if (start == nullptr) return kNoFit;
  const auto [count, shape, methods] = read_number<PlanesHeader>(start);
  if (shape > Shape::kFp32 || (differenced && shape != Shape::kTwoBytes)) return kNoFit;
  const size_t width = width_of(shape);
  const size_t size = count * width;
  if (size == 0 || size > kPageSize || methods >> 2 * width != 0) return kNoFit;

  Planes planes{};
  for (size_t index = width; index-- > 0;) {
    const auto method = static_cast<Method>(methods >> 2 * index & 3);
    if (method == Method::kZstd && !may_hold_zstd(codec)) return kNoFit;
    planes[index] = decode_plane(method, input, count, planes_.plane(shape, index));
    if (planes[index] == nullptr) return kNoFit;
  }
  if (!input.at_end()) return kNoFit;

  if (differenced) {
    merge_planes(kernels_, shape, planes, count, spare_.data(), false);
    sum_differences(read_number<uint16_t>(start + sizeof(PlanesHeader)), {spare_.data(), size});
    merge_planes(kernels_, Shape::kOneByte, {spare_.data()}, size, out, streaming);
  } else {
    merge_planes(kernels_, shape, planes, count, out, streaming);
  }
  return size;
}

const uint8_t* PlaneDecoder::decode_plane(Method method, Cursor& input, size_t count,
                                          uint8_t* room) {
  switch (method) {
    case Method::kConstant: {
      const uint8_t* value = input.take(1);
      if (value == nullptr) return nullptr;
      std::memset(room, *value, count);
      return room;
    }
    case Method::kRaw:
      return input.take(count);
    case Method::kPacked:
      return unpack(input, count, room) ? room : nullptr;
    case Method::kZstd: {
      const uint8_t* prefix = input.take(sizeof(uint16_t));
      if (prefix == nullptr) return nullptr;
      const size_t size = read_number<uint16_t>(prefix);
      const uint8_t* frame = input.take(size);
      return frame != nullptr && zstd_.decode({frame, size}, {room, count}) == count ? room
                                                                                     : nullptr;
    }
  }
  return nullptr;
}

bool PlaneDecoder::unpack(Cursor& input, size_t count, uint8_t* room) {
  const uint8_t* sliced = input.take(1);
  if (sliced == nullptr || !decode_tiers(kernels_, input, count, room, spare_.data())) return false;
  for (unsigned bit = 1; bit <= *sliced; bit <<= 1) {
    if ((*sliced & bit) == 0) continue;
    const uint8_t* bit_plane = input.take(bit_plane_size(count));
    if (bit_plane == nullptr) return false;
    kernels_.unpack_bit(bit_plane, count, static_cast<uint8_t>(bit), room);
  }
  return true;
}

}  // namespace memx::codecs
