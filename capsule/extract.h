#pragma once

#include "capsule/capsule.h"
#include "capsule/progress.h"
#include "core/sys/pending_file.h"

namespace memx {

/// Restores the capsule's source files in `folder`, which is made if it is missing. Nothing gets a
/// name until all files are written, so a failure leaves things as they were. No link inside the
/// folder is followed.
Status extract_capsule(const Capsule& capsule, const std::string& folder, sys::Existing existing,
                       const Progress& progress = ignore_progress);

}  // namespace memx
