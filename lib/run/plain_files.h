// From a descriptor that the program maps to the model file behind it.
#pragma once

#include <mutex>

#include "capsule/view/mappable_file.h"

namespace memx::run {

/// The path in /proc that leads to an open file.
std::string link_to(int fd);
/// Where that file is or was, for messages.
std::string path_of(int fd);

/// All mappings of one file share one descriptor and one record of what was read. Thread-safe
/// inside a NoFork.
class PlainFiles {
 public:
  /// Null if it is neither a model nor named.
  Result<std::shared_ptr<const MappableFile>> open(int fd, bool is_named);

 private:
  struct Known {
    sys::FileStamp stamp;
    std::weak_ptr<const MappableFile> file;
  };

  std::mutex mutex_;
  std::vector<Known> known_;
};

}  // namespace memx::run
