// The header of a safetensors file.
#pragma once

#include "capsule/image.h"
#include "capsule/source/contents.h"

namespace memx {

/// The file's tensors in file order, with offsets counted from the start of the file. They have
/// distinct names, lie inside the file and do not overlap; there may be bytes between and after
/// them. EINVAL for an inconsistent file, EIO for a truncated one.
Result<std::vector<Tensor>> read_safetensors(const Contents& file);

/// The JSON object under __metadata__, as it is written; "{}" if there is none.
Result<std::string> read_safetensors_metadata(const Contents& file);

}  // namespace memx
