// From a capsule's pages to the bytes of its stored files.
#pragma once

#include "capsule/catalog.h"
#include "capsule/layout.h"

namespace memx {

/// Immutable.
class FileMap {
 public:
  explicit FileMap(std::span<const StoredFile> files);

  /// The files' bytes in `pages`. Extent::file is a position in `files`.
  std::vector<Extent> parts_in(PageRange pages) const;

 private:
  /// By offset. They may overlap.
  std::vector<Extent> extents_;
  /// For each, the furthest end of it and those before.
  std::vector<uint64_t> reach_;
};

}  // namespace memx
