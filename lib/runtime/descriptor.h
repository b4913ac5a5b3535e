// What a tensor descriptor means to the runtime.
#pragma once

#include "core/codec/codec.h"
#include "lib/include/memx_runtime.h"

namespace memx::runtime {

using TensorDesc = memx_runtime_tensor_desc_t;

inline constexpr uint32_t kMaxRank = 4;
inline constexpr uint32_t kPinFlags = MEMX_TENSOR_FLAG_HOT | MEMX_TENSOR_FLAG_NO_COMPRESS;
inline constexpr uint32_t kColdFlags = MEMX_TENSOR_FLAG_COLD | MEMX_TENSOR_FLAG_READ_MOSTLY;

/// A checked copy of a caller's descriptor, which may lack the reserved fields. EINVAL if invalid.
Result<TensorDesc> read_descriptor(const TensorDesc* given);

/// The descriptor's flags and those that its role adds.
uint32_t initial_flags(const TensorDesc& desc);

Hint hint_of(const TensorDesc& desc);

}  // namespace memx::runtime
