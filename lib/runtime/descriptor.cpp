#include "lib/runtime/descriptor.h"

#include "lib/runtime/arguments.h"

namespace memx::runtime {
namespace {

Status check_field(const char* name, uint32_t value, uint32_t highest) {
  if (value <= highest) return {};
  return fail(EINVAL, "the tensor descriptor's {} is {}; the highest is {}", name, value, highest);
}

Element element_of(uint32_t dtype) {
  switch (dtype) {
    case MEMX_TENSOR_DTYPE_FP16:
      return Element::kFp16;
    case MEMX_TENSOR_DTYPE_BF16:
      return Element::kBf16;
    case MEMX_TENSOR_DTYPE_FP32:
      return Element::kFp32;
    case MEMX_TENSOR_DTYPE_INT32:
      return Element::kInt32;
    default:
      return Element::kBytes;
  }
}

Role role_of(const TensorDesc& desc) {
  if (desc.role == MEMX_TENSOR_ROLE_WEIGHT) return Role::kWeight;
  if (desc.role == MEMX_TENSOR_ROLE_KV_CACHE) return Role::kKvCache;
  const bool says_nothing =
      desc.role == MEMX_TENSOR_ROLE_UNKNOWN && desc.dtype == MEMX_TENSOR_DTYPE_UNKNOWN;
  return says_nothing ? Role::kUntyped : Role::kOtherTensor;
}

}  // namespace

Result<TensorDesc> read_descriptor(const TensorDesc* given) {
  MEMX_ASSIGN(const TensorDesc desc, read_sized(given, offsetof(TensorDesc, reserved), "desc"));
  MEMX_TRY(check_field("role", desc.role, MEMX_TENSOR_ROLE_TEMPORARY));
  MEMX_TRY(check_field("dtype", desc.dtype, MEMX_TENSOR_DTYPE_INT32));
  MEMX_TRY(check_field("layout", desc.layout, MEMX_TENSOR_LAYOUT_INTERLEAVED));
  MEMX_TRY(check_field("rank", desc.rank, kMaxRank));
  return desc;
}

uint32_t initial_flags(const TensorDesc& desc) {
  const bool hot = (desc.flags & MEMX_TENSOR_FLAG_HOT) != 0;
  const bool decided = (desc.flags & (kPinFlags | MEMX_TENSOR_FLAG_COLD)) != 0;
  switch (desc.role) {
    case MEMX_TENSOR_ROLE_WEIGHT:
    case MEMX_TENSOR_ROLE_EMBEDDING:
      return desc.flags | (hot ? 0 : MEMX_TENSOR_FLAG_READ_MOSTLY);
    case MEMX_TENSOR_ROLE_KV_CACHE:
      return desc.flags | (decided ? 0 : MEMX_TENSOR_FLAG_SEQUENTIAL);
    case MEMX_TENSOR_ROLE_ACTIVATION:
      return desc.flags | (decided ? 0 : MEMX_TENSOR_FLAG_HOT);
    default:
      return desc.flags;
  }
}

Hint hint_of(const TensorDesc& desc) { return {element_of(desc.dtype), role_of(desc)}; }

}  // namespace memx::runtime
