#include "capsule/tensor.h"

#include <algorithm>

#include "capsule/printable.h"

namespace memx {
namespace {

struct Dtype {
  std::string_view name;
  uint64_t bits;
  Element element = Element::kBytes;
};

constexpr Dtype kDtypes[] = {
    {"BF16", 16, Element::kBf16},
    {"F16", 16, Element::kFp16},
    {"F32", 32, Element::kFp32},
    {"C64", 64, Element::kFp32},
    {"F8_E4M3", 8, Element::kFp8E4M3},
    {"F8_E5M2", 8, Element::kFp8E5M2},
    {"F8_E4M3FNUZ", 8, Element::kFp8E4M3},
    {"F8_E5M2FNUZ", 8, Element::kFp8E5M2},
    {"I32", 32, Element::kInt32},
    {"U32", 32, Element::kInt32},
    {"F4", 4},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F8_E8M0", 8},
    {"BOOL", 8},
    {"I8", 8},
    {"U8", 8},
    {"I16", 16},
    {"U16", 16},
    {"F64", 64},
    {"I64", 64},
    {"U64", 64},
};

const Dtype* find_dtype(std::string_view name) {
  const Dtype* found = std::ranges::find(kDtypes, name, &Dtype::name);
  return found == std::end(kDtypes) ? nullptr : found;
}

}  // namespace

Element element_of(std::string_view dtype) {
  const Dtype* known = find_dtype(dtype);
  return known == nullptr ? Element::kBytes : known->element;
}

Status check_shape(const Tensor& tensor) {
  const Dtype* known = find_dtype(tensor.dtype);
  if (known == nullptr) return {};
  uint64_t bits = std::ranges::count(tensor.shape, 0U) == 0 ? known->bits : 0;
  for (const uint64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bits, extent, &bits)) {
      return bad_tensor(tensor.name, "has a shape that is too large for any file");
    }
  }
  if (bits % 8 != 0) return bad_tensor(tensor.name, "has a shape that ends inside a byte");
  if (bits / 8 == tensor.size) return {};
  return bad_tensor(tensor.name, fmt::format("has {} bytes, but its shape and dtype need {}",
                                             tensor.size, bits / 8));
}

Status bad_tensor(std::string_view name, std::string_view problem) {
  return fail(EINVAL, "tensor {} {}", quoted_name(name), problem);
}

Status check_distinct(std::vector<std::string_view> tensor_names) {
  std::ranges::sort(tensor_names);
  const auto twin = std::ranges::adjacent_find(tensor_names);
  return twin == tensor_names.end() ? Status() : bad_tensor(*twin, "is listed twice");
}

size_t footprint_of(const std::vector<Tensor>& tensors) {
  size_t total = tensors.capacity() * sizeof(Tensor);
  for (const Tensor& tensor : tensors) {
    total += tensor.name.capacity() + tensor.dtype.capacity() +
             tensor.shape.capacity() * sizeof(uint64_t);
  }
  return total;
}

}  // namespace memx
