#pragma once

#include "capsule/capsule.h"
#include "capsule/source/contents.h"

namespace memx {

/// The bytes of one of the capsule's files(), read and decoded on the calling thread. The capsule
/// outlives the result.
Contents stored_contents(const Capsule& capsule, const StoredFile& file);

}  // namespace memx
