// A model of any kind, opened for use: its image, and the files that it was made of.
#pragma once

#include "capsule/image.h"
#include "capsule/source/contents.h"

namespace memx {

/// One of a model's files, which may lie inside a capsule. Thread-safe.
struct ModelFile {
  /// Below the model's folder.
  std::string path;
  /// The file on disk that the bytes come from: itself, or its capsule.
  std::string location;
  bool has_tensors = false;
  /// Reads from the model's image, so it must not outlive that.
  Contents contents;
};

struct OpenModel {
  /// Takes what Source::open() takes, and capsules. Reads only headers.
  static Result<OpenModel> open(const std::string& path);

  std::unique_ptr<Image> image;
  /// Sorted by path.
  std::vector<ModelFile> files;
};

/// The metadata in the first file of weights, as a JSON object.
Result<std::string> read_metadata(const std::vector<ModelFile>& files);

}  // namespace memx
