// The checks that every format's table of tensors must pass.
#pragma once

#include "capsule/image.h"

namespace memx {

/// Takes offsets that count from `data_start`, and with their sizes are at most 2^48. Makes them
/// count from the start of the file, and sorts by them. EINVAL if names repeat or tensors overlap,
/// EIO if the file ends too early.
Status place_in_file(std::vector<Tensor>& tensors, uint64_t data_start, uint64_t file_size);

/// Adds what to do about an inconsistent table to an EINVAL. Anything else stays as it is.
Status with_cure(const Status& status);

}  // namespace memx
