// Where things lie in a commons. The file is sparse, so distance costs nothing. Only processes of
// one build meet in it, so this may change freely.
#pragma once

#include "core/units.h"

namespace memx::commons {

inline constexpr size_t kSeats = 255;
/// After a block of zeros, by which memx-run knows the file for no model.
inline constexpr uint64_t kSeatsOffset = kDiskBlock;
/// One block for each chunk, by its number.
inline constexpr uint64_t kLabelsOffset = uint64_t{1} << 44;
/// Plain frames, in the model's order, so that the mappings of neighbours merge.
inline constexpr uint64_t kFramesOffset = uint64_t{1} << 52;
/// Each seat appends encoded chunks to a log of its own, and no place there is ever used twice.
inline constexpr uint64_t kLogSize = uint64_t{1} << 54;
inline constexpr uint64_t kFileSize = (kSeats + 1) * kLogSize;
/// Logs are mapped in pieces of this size, and no chunk lies in two.
inline constexpr uint64_t kWindowSize = 256 * kMiB;

/// Locks are on numbers, not on data: first the seats, then the chunks.
inline constexpr uint64_t kFirstChunkLock = kSeats + 1;

}  // namespace memx::commons
