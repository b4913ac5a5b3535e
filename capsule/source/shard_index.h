// The JSON file that says which shard holds each tensor.
#pragma once

#include <unordered_map>

#include "capsule/source/contents.h"

namespace memx {

/// Plain data.
struct ShardIndex {
  /// EINVAL for anything that is not an index in UTF-8, for one without tensors and for one that
  /// names a file outside its folder.
  static Result<ShardIndex> read(const Contents& file);

  /// Distinct paths below the index's folder, with no empty, "." or ".." part.
  std::vector<std::string> shards;
  /// For each tensor, a position in `shards`.
  std::unordered_map<std::string, size_t> shard_of;
};

}  // namespace memx
