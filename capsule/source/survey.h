// From a path to all the files of the model that it names. docs/models.md gives the rules.
#pragma once

#include "capsule/capsule.h"
#include "capsule/source/source.h"

namespace memx {

/// A capsule that is the model, or stands in for one of its shards.
struct CapsulePart {
  std::unique_ptr<Capsule> capsule;
  /// What goes before its tensors' names and its files' paths in the model.
  std::string prefix;
  /// Those that belong, by their names in the model, with offsets into the capsule's image. Left
  /// empty if the capsule is the whole model.
  std::vector<Tensor> tensors;
};

/// Not thread-safe.
struct Survey {
  static Result<Survey> of(const std::string& path, Links links);

  /// Whether one capsule has all the tensors, under the model's own names.
  bool is_one_capsule = false;
  /// Everything but the capsules.
  Source source;
  std::vector<CapsulePart> capsules;
  /// Why a capsule of this source would lack something that it needs. The tensors are all there.
  Status incomplete;
};

}  // namespace memx
