// What a folder holds, and which of that is a model's weights.
#pragma once

#include "capsule/source/kind.h"

namespace memx {

/// Anything in a folder but a folder. Plain data.
struct FolderFile {
  /// Whether it looks like weights in any format, which are never carried along.
  bool is_weights() const;
  /// Whether its name promises safetensors, whatever it holds.
  bool is_named_safetensors() const;
  /// Whether it has the name of an adapter or a head that transformers loads on top of a model.
  bool is_addition() const;
  /// Whether it looks like a config or part of a tokenizer, without which a model does not load.
  bool is_needed() const;

  /// Below the model's folder.
  std::string path;
  /// Why it cannot be read. If it can, the rest is set.
  Status problem;
  sys::FileStamp stamp;
  Kind kind = Kind::kOther;
};

/// Plain data.
struct Subfolder {
  /// Below the model's folder, and ending in "/".
  std::string path;
  bool is_link = false;
  /// Such as .git, which belongs to a tool and not to the model.
  bool is_private = false;
};

/// One level of a model's folder. Plain data.
struct FolderListing {
  /// `root` and `path` are empty or end in "/".
  static Result<FolderListing> read(const std::string& root, const std::string& path);

  /// By its name in lower case. Null if there is none.
  const FolderFile* find(std::string_view name) const;

  /// The paths that lead to this level's one model: a file, an index, or numbered shards. None if
  /// there is no model. EINVAL if there are several, and none has a usual name.
  Result<std::vector<std::string>> choose_weights() const;

  /// EINVAL if there is a pickle checkpoint. For a level that has no other weights.
  Status check_no_pickle() const;

  std::string root;
  std::string path;
  /// Both sorted by path.
  std::vector<FolderFile> files;
  std::vector<Subfolder> subfolders;
};

/// The snapshot that a repository's folder in a Hugging Face cache stands for. Any other folder
/// stands for itself. Both end in "/".
Result<std::string> resolve_snapshot(const std::string& folder);

}  // namespace memx
