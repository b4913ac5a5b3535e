// Memory that one process writes and others find through /proc: a named memfd.
#pragma once

#include <vector>

#include "core/sys/file.h"

namespace memx::sys {

/// The owner's side. Only this mapping can change the bytes, only those who may inspect the process
/// can read them, and they go with the process however it ends. For one thread at a time.
class SharedBlock {
 public:
  /// Zeros, which take memory only once written.
  static Result<SharedBlock> create(const char* name, size_t size);

  SharedBlock(SharedBlock&& other) noexcept
      : descriptor_(std::move(other.descriptor_)), bytes_(std::exchange(other.bytes_, {})) {}
  ~SharedBlock();

  MutableBytes bytes() const { return bytes_; }

 private:
  SharedBlock(Descriptor descriptor, MutableBytes bytes)
      : descriptor_(std::move(descriptor)), bytes_(bytes) {}

  Descriptor descriptor_;
  MutableBytes bytes_;
};

/// The processes that /proc shows, in ascending order.
Result<std::vector<int>> process_ids();

/// Paths in /proc of the process's blocks of that name; none if it may not be inspected.
std::vector<std::string> find_shared_blocks(int pid, std::string_view name);

/// ENOENT if the path no longer leads to such a block. Whatever took its place is not opened.
Result<File> open_shared_block(const std::string& path, std::string_view name);

}  // namespace memx::sys
