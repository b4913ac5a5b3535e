// Follows a file to the others that hold the same model's tensors, and reads their headers.
#pragma once

#include "capsule/capsule.h"
#include "capsule/source/source.h"

namespace memx {

/// A file that holds tensors or, as an index does, says where they are.
struct WeightsFile {
  SourceFile file;
  /// With offsets into the file, or into the capsule's image if it is one. A capsule that is not a
  /// shard keeps them to itself.
  std::vector<Tensor> tensors;
  std::unique_ptr<Capsule> capsule;
};

/// The files that `paths` lead to: one of any kind, or several shards. They are below `root`, which
/// is empty or ends in "/". The tensors have distinct names.
Result<std::vector<WeightsFile>> read_weights(const std::string& root,
                                              const std::vector<std::string>& paths);

}  // namespace memx
