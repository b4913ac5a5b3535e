// Files. Every failure names the path.
#pragma once

#include <string>

#include "core/status.h"
#include "core/sys/descriptor.h"
#include "core/units.h"

namespace memx::sys {

/// Which file this is, and what shows that it has been written to.
struct FileStamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  uint64_t modified_ns = 0;
  uint64_t changed_ns = 0;

  friend bool operator==(const FileStamp&, const FileStamp&) = default;
};

/// Turns O_DIRECT on for a readable file, if its file system has it. Returns whether it does.
bool switch_to_direct(int fd);

/// An open file, read and written by offset. Thread-safe.
class File {
 public:
  enum class Caching {
    kBuffered,
    /// O_DIRECT where the file system has it: transfers are aligned to kDiskBlock.
    kDirect,
  };

  static constexpr size_t kBounceSize = 256 * kKiB;

  /// Opens a regular file for reading.
  static Result<File> open(const std::string& path, Caching caching);

  File(Descriptor descriptor, std::string path, bool direct)
      : descriptor_(std::move(descriptor)), path_(std::move(path)), direct_(direct) {}

  const Descriptor& descriptor() const { return descriptor_; }
  Descriptor::Number fd() const { return descriptor_.get(); }
  const std::string& path() const { return path_; }
  /// False also where kDirect was asked for and the file system lacks it.
  bool direct() const { return direct_; }

  Result<uint64_t> size() const;
  Result<FileStamp> stamp() const;
  /// Whether `path` leads to this file, through any hard or symbolic links.
  bool is_at(const std::string& path) const;
  /// Fills `out`, or less of it at the end of the file. Returns the bytes read.
  Result<size_t> read_some(uint64_t offset, MutableBytes out) const;
  /// Fills `out`; EIO if the file ends first.
  Status read(uint64_t offset, MutableBytes out) const;
  /// As read(), with any offset and buffer even if the file is direct. Borrows up to kBounceSize.
  Status read_unaligned(uint64_t offset, MutableBytes out) const;
  /// EIO, for a read that needed the bytes up to `end` and met the end of the file.
  Status ends_before(uint64_t end) const;
  Status write(uint64_t offset, Bytes data) const;
  /// Asks the kernel to drop the range's clean pages from the page cache.
  void drop_cache(uint64_t offset, uint64_t length) const;

 private:
  Descriptor descriptor_;
  std::string path_;
  bool direct_;
};

}  // namespace memx::sys
