// A model as it lies on disk: the files that make it up, and the tensors in them.
#pragma once

#include "capsule/image.h"

namespace memx {

/// One of a model's files as it was when it was found. It is not kept open, since a model may have
/// more files than a process may have descriptors. Plain data.
struct SourceFile {
  /// Below the model's folder, with no empty, "." or ".." part: its name in a capsule.
  std::string path;
  /// What opens it, and what messages call it.
  std::string location;
  sys::FileStamp stamp;

  /// EIO if the file is no longer as it was found, even if a writer has put its time back.
  Result<sys::File> open(sys::File::Caching caching) const;
  /// As open(), but lets new permissions, owners and links pass. For a model that stays open.
  Result<sys::File> open_if_unwritten(sys::File::Caching caching) const;
};

/// Something in a model's folder that is not part of the model. Plain data.
struct SkippedFile {
  /// Below the model's folder. A folder that is skipped whole ends in "/".
  std::string path;
  /// Reads well after "skipped PATH: ".
  std::string reason;
};

/// Which links are followed to the files that a folder carries beside its weights.
enum class Links {
  /// Those that stay in the folder or its entry in the hub's cache. The others are skipped.
  kInside,
  kAll,
};

/// Plain data.
struct Source {
  /// Takes a safetensors or GGUF file, an index of shards or a folder; docs/models.md has the
  /// rules. Reads only headers. EINVAL for a capsule.
  static Result<Source> open(const std::string& path, Links links = Links::kInside);

  /// Of all files together.
  uint64_t size() const;
  /// EIO if any file is no longer as it was found.
  Status check_unchanged() const;
  /// The file that `location` leads to through any links, or null.
  const SourceFile* file_at(const std::string& location) const;

  /// As it was given to open().
  std::string path;
  /// Sorted by path. Those without tensors, such as config.json, are carried along.
  std::vector<SourceFile> files;
  /// With distinct names, by `file` and then by `offset`, which counts from the start of that file.
  std::vector<Tensor> tensors;
  /// Sorted by path.
  std::vector<SkippedFile> skipped;
};

/// Reads a source's files through the page cache, with one of them open at a time. One per thread.
class SourceReader {
 public:
  explicit SourceReader(const Source& source) : source_(source) {}

  /// Fills `out` from source.files[file].
  Status read(uint32_t file, uint64_t offset, MutableBytes out);

 private:
  const Source& source_;
  std::optional<sys::File> open_;
  uint32_t open_index_ = 0;
};

}  // namespace memx
