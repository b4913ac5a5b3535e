// Where the links in a model's folder may lead.
#pragma once

#include <filesystem>
#include <vector>

#include "core/status.h"

namespace memx {

/// A folder from a stranger could otherwise carry any of the user's files into a capsule. The
/// bounds are the folder and, if it is in a Hugging Face cache, its entry and the blobs that
/// entries share. Nothing in the folder has a say in them. Immutable.
class LinkBounds {
 public:
  static Result<LinkBounds> of(const std::string& folder);

  /// Where `location` leads through any links, if that is out of bounds.
  Result<std::optional<std::string>> escape_of(const std::string& location) const;

 private:
  std::vector<std::filesystem::path> folders_;
};

}  // namespace memx
