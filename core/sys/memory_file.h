// A memfd that several processes open, with locks that end when their holder does.
#pragma once

#include <functional>

#include "core/sys/file.h"
#include "core/sys/memory.h"

namespace memx::sys {

/// One open description of it, which is what owns locks. No call waits for another process.
/// Thread-safe.
class MemoryFile {
 public:
  enum class Access { kRead, kReadWrite };
  using Place = std::function<void(MutableBytes)>;
  enum class Lock { kShared, kExclusive };

  /// Empty, and for this user alone. Fails where its memory could not be freed in parts.
  static Result<MemoryFile> create(const std::string& name);
  /// The files of that name and of this user that processes have open, for reading.
  static Result<std::vector<MemoryFile>> find(const std::string& name);
  /// Another description of the same file, with no locks.
  Result<MemoryFile> reopen(Access access) const;

  struct Facts {
    uint64_t inode, size;
    /// The memory that it takes.
    uint64_t allocated;
    uid_t owner;
  };
  Result<Facts> facts() const;
  /// The size can never change again.
  Status fix_size(uint64_t size) const;

  Status read(uint64_t offset, MutableBytes out) const { return file_.read(offset, out); }
  Status write(uint64_t offset, std::span<const Bytes> parts) const;
  Status write(uint64_t offset, Bytes bytes) const { return write(offset, {&bytes, 1}); }
  /// Gives an aligned frame that has nothing in it one huge page, where the kernel can. `place` is
  /// shown a mapping of it first.
  void make_huge(uint64_t offset, const Place& place) const;
  /// The range then reads as zeros, also where it is mapped.
  void free(uint64_t offset, uint64_t size) const;
  /// The first offset from this one on that has memory.
  std::optional<uint64_t> next_data(uint64_t offset) const;

  /// Replaces this description's own lock on those bytes.
  bool try_lock(Lock lock, uint64_t first, uint64_t count = 1) const;
  void unlock(uint64_t first, uint64_t count = 1) const;
  bool is_locked_by_another(uint64_t first, uint64_t count) const;

  /// A copy-on-write mapping, aligned to kFrameSize, that is not accessible yet. It keeps this
  /// description open.
  Result<Mapping> map(uint64_t offset, size_t size) const;

  /// Whether the process has so many descriptors left that these take none that it needs.
  bool leaves_descriptors() const;

 private:
  explicit MemoryFile(File file) : file_(std::move(file)) {}

  File file_;
};

}  // namespace memx::sys
