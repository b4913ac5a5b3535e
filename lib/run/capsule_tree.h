// A capsule as programs see it under memx-run: the file that it was built from, or a folder if it
// has several.
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <deque>

#include "capsule/view/packed_file.h"

namespace memx::run {

class CapsuleTree;

/// A file or a folder in a capsule, which it keeps open.
struct Entry {
  bool is_folder() const { return file == nullptr; }
  /// The capsule's owner, permissions and times, with its own size and number.
  struct stat facts() const;
  /// Of a folder.
  std::vector<dirent> list() const;

  std::shared_ptr<const CapsuleTree> tree;
  /// Below the top, which has none.
  std::string path;
  std::shared_ptr<const PackedFile> file;
};

/// Thread-safe.
class CapsuleTree : public std::enable_shared_from_this<CapsuleTree> {
 public:
  CapsuleTree(std::shared_ptr<const Capsule> capsule, const struct stat& facts);

  const Capsule& capsule() const { return *capsule_; }
  const struct stat& facts() const { return facts_; }
  /// Tells it from another capsule that has taken its path.
  std::string identity() const { return identity_of(facts_); }
  static std::string identity_of(const struct stat& facts);

  /// `inside` is what follows the capsule's own name in a path. With a slash, even a capsule of one
  /// file is a folder.
  std::optional<Entry> find(std::string_view inside) const;
  /// What stands in for a file of that name that is absent from the capsule's folder.
  std::optional<Entry> find_absent(std::string_view name) const;
  /// `file` is one of the capsule's.
  Entry entry_of(const StoredFile& file) const;

 private:
  const std::shared_ptr<const Capsule> capsule_;
  const struct stat facts_;
  mutable std::mutex mutex_;
  mutable std::map<const StoredFile*, std::weak_ptr<const PackedFile>> in_use_;
};

/// Keeps the latest few open, since a program looks at a file several times. Thread-safe inside a
/// NoFork.
class Capsules {
 public:
  /// Takes a path as openat() does. Null unless that is a capsule that was built from files.
  Result<std::shared_ptr<const CapsuleTree>> open(int folder, const char* path);

 private:
  std::mutex mutex_;
  std::deque<std::shared_ptr<const CapsuleTree>> latest_;
};

}  // namespace memx::run
