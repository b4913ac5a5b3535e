// From a model's files to a capsule.
#pragma once

#include "capsule/progress.h"
#include "capsule/source/source.h"
#include "core/sys/pending_file.h"

namespace memx {

struct BuildOptions {
  sys::Existing existing = sys::Existing::kRefuse;
  /// 0 chooses by the number of cores. At most 16 are used. The output does not depend on it.
  unsigned threads = 0;
  /// As in Hint.
  uint8_t effort = 0;
  /// As in Hint.
  bool packed = false;
  Progress progress = ignore_progress;
};

struct BuildReport {
  uint64_t source_size = 0;
  uint64_t capsule_size = 0;
  size_t tensor_count = 0;
  /// Pages that repeat an earlier one, and so take no room.
  uint64_t duplicate_pages = 0;
};

/// Packs a model, and publishes the capsule once it has been read back from the disk and found to
/// equal the source. Memory grows with the number of tensors, but not with their size.
/// A failure leaves `output` as it was: EEXIST if it may not be replaced, EINVAL if it is the
/// source, EIO if the source changed meanwhile.
Result<BuildReport> build_capsule(const std::string& source, const std::string& output,
                                  const BuildOptions& options = {});
Result<BuildReport> build_capsule(Source source, const std::string& output,
                                  const BuildOptions& options = {});

}  // namespace memx
