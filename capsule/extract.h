#pragma once

#include "capsule/capsule.h"
#include "core/sys/pending_file.h"

namespace memx {

/// Restores the capsule's source files in `folder`, which is made if it is missing. Each appears
/// whole or not at all, and none is written until all names are found to be free. No link inside
/// the folder is followed.
Status extract_capsule(const Capsule& capsule, const std::string& folder, sys::Existing existing);

}  // namespace memx
