// The header of a safetensors file.
#pragma once

#include "capsule/image.h"

namespace memx {

/// The file's tensors in file order, with offsets counted from the start of the file. They have
/// distinct names, lie inside the file and do not overlap; there may be bytes between and after
/// them. EINVAL for a foreign or inconsistent file, EIO for a truncated one.
Result<std::vector<Tensor>> read_safetensors(const sys::File& file);

}  // namespace memx
