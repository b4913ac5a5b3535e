#pragma once

#include "capsule/capsule.h"
#include "capsule/progress.h"
#include "capsule/source/source.h"

namespace memx {

struct VerifyOptions {
  /// If given, the stored files must also equal this source's, byte for byte.
  const Source* source = nullptr;
  /// 0 chooses by the number of cores.
  unsigned threads = 0;
  Progress progress = ignore_progress;
};

/// Checks all that opening did not: the index, every page's checksum and encoding, and that no byte
/// of the file is outside a checksum. EIO or EINVAL at the first fault.
Status verify_capsule(const Capsule& capsule, const VerifyOptions& options = {});

}  // namespace memx
