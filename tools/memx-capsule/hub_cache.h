// Finds models by their names on the Hugging Face hub, where huggingface_hub has cached them.
#pragma once

#include "core/status.h"

namespace memx::tool {

/// "NAME", "ORG/NAME" or "ORG/NAME/FILE". Plain data.
struct HubName {
  /// Nothing if `argument` is a path: one that exists, or one that no repository could be called.
  static std::optional<HubName> parse(const std::string& argument);

  /// The snapshot of the main branch, or the file in it. ENOENT says how to fetch it.
  Result<std::string> find_in_cache() const;

  /// Adds how to fetch the rest, if `outcome` is that something is missing from `found`. Libraries
  /// download only the files that they need, so a snapshot is often partial.
  Status suggest_fetching(const Status& outcome, const std::string& found) const;

  std::string repository;
  /// A file or a subfolder. Empty for the whole repository.
  std::string file;
};

}  // namespace memx::tool
