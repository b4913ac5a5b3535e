// What a file is, judged by its first bytes and never by its name.
#pragma once

#include "capsule/source/contents.h"

namespace memx {

enum class Kind {
  kCapsule,
  kSafetensors,
  kGguf,
  /// JSON that mentions a weight_map early on.
  kIndex,
  /// Any other JSON, which may still turn out to be an index.
  kJson,
  kEmpty,
  kZeros,
  kLfsPointer,
  kWebPage,
  kPickle,
  kArchive,
  kGgml,
  kOther,
};

Result<Kind> kind_of(const Contents& contents);

/// Why a file of that kind is not the weights that were expected, and what to do. Leaves it to the
/// caller to name the file.
Status refusal_of(Kind kind);

}  // namespace memx
