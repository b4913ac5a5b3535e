// Files. Every failure names the path.
#pragma once

#include <string>

#include "core/status.h"
#include "core/sys/descriptor.h"
#include "core/units.h"

namespace memx::sys {

/// An open file, read and written by offset. Thread-safe.
class File {
 public:
  enum class Caching {
    kBuffered,
    /// O_DIRECT where the file system has it: transfers are aligned to kDiskBlock.
    kDirect,
  };

  /// Opens a regular file for reading.
  static Result<File> open(const std::string& path, Caching caching);

  File(Descriptor descriptor, std::string path, bool direct)
      : descriptor_(std::move(descriptor)), path_(std::move(path)), direct_(direct) {}

  int fd() const { return descriptor_.get(); }
  const std::string& path() const { return path_; }
  /// False also where kDirect was asked for and the file system lacks it.
  bool direct() const { return direct_; }

  Result<uint64_t> size() const;
  /// Fills `out`, or less of it at the end of the file. Returns the bytes read.
  Result<size_t> read_some(uint64_t offset, MutableBytes out) const;
  /// Fills `out`; EIO if the file ends first.
  Status read(uint64_t offset, MutableBytes out) const;
  Status write(uint64_t offset, Bytes data) const;
  /// Asks the kernel to drop the range's clean pages from the page cache.
  void drop_cache(uint64_t offset, uint64_t length) const;

 private:
  Descriptor descriptor_;
  std::string path_;
  bool direct_;
};

}  // namespace memx::sys
