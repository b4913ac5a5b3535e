// The list of open models, for the publisher. All of this is thread-safe inside a NoFork.
#pragma once

#include <optional>

#include "capsule/image.h"
#include "uffd/space.h"

namespace memx {

/// Lists a model while it lives. The space and the image have to outlive it.
class ListedModel {
 public:
  struct Facts {
    /// Never used again.
    uint64_t id;
    std::string path;
    uint64_t page_count;
    /// What the tensors take in the file, over their plain size.
    double stored_share;
  };

  ListedModel(const Space& space, const Image& image);
  ListedModel(const ListedModel&) = delete;
  ~ListedModel();

  /// Oldest first.
  static std::vector<Facts> all();
  /// None if the model has been closed. Opening and closing wait for this, so ask for few pages.
  static std::optional<Census> census(uint64_t id, PageRange pages);

 private:
  uint64_t id_;
};

}  // namespace memx
