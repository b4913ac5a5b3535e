// The tables that say what a capsule's pages mean.
#pragma once

#include <map>

#include "capsule/format.h"
#include "capsule/image.h"

namespace memx {

using Attributes = std::map<std::string, uint64_t, std::less<>>;

/// Consecutive bytes of a capsule's decoded pages, counted from the image's start.
struct FileSegment {
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// A source file: its segments, one after the other.
struct StoredFile {
  /// Relative, with no empty, "." or ".." part.
  std::string path;
  std::vector<FileSegment> segments;

  uint64_t size() const;
};

/// Plain data.
struct Catalog {
  std::vector<Tensor> tensors;
  /// By position in `tensors`, for those that have any.
  std::map<size_t, Attributes> attributes;
  std::vector<StoredFile> files;

  /// Accepts only what passes check(); EINVAL otherwise.
  static Result<Catalog> parse(Bytes bytes, const format::Header& header);
  std::vector<std::byte> serialize() const;

  /// EINVAL unless tensors are distinct, aligned, in order and inside the image, and files have
  /// distinct, safe paths and lie inside the pages.
  Status check(const format::Header& header) const;

  size_t footprint() const;
};

}  // namespace memx
