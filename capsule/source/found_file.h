// A first look at a file that may belong to a model.
#pragma once

#include "capsule/source/kind.h"

namespace memx {

/// Open, through the page cache. Thread-safe.
struct FoundFile {
  /// Follows links, and explains one that dangles.
  static Result<FoundFile> open(const std::string& location);

  /// Valid while this stays where it is.
  Contents contents() const { return Contents::of(file, stamp.size); }

  sys::File file;
  sys::FileStamp stamp;
  Kind kind;
};

/// EIO, for a file that is no longer as it was found.
Status changed_meanwhile(const std::string& location);

}  // namespace memx
