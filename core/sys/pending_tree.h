// Files in folders that appear together or not at all.
#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <vector>

#include "core/sys/pending_file.h"

namespace memx::sys {

/// Makes no folder, and only hidden names, before publish(). Paths are relative to the root, with
/// no empty, "." or ".." part, and no link along them is followed. Not thread-safe.
class PendingTree {
 public:
  /// `root` need not exist yet.
  static Result<PendingTree> create(const std::string& root, Existing existing);

  /// How many files may be added between calls of set_aside(), given the limit on descriptors.
  static size_t most_open();

  std::string path_of(const std::string& path) const { return root_ / path; }

  /// Whether a file could take that path now.
  Status check(const std::string& path);
  /// The file lives as long as the tree. Sync it once it is written.
  Result<PendingFile*> add(const std::string& path);
  /// Closes the files so far. They wait under hidden names, which only a kill leaves behind.
  Status set_aside();

  /// Gives all files their names, durably. A failure takes back the names and folders so far, and
  /// restores the files that were replaced if the file system has hard links.
  Status publish();

 private:
  using Path = std::filesystem::path;

  struct Member {
    PendingFile file;
    /// From the deepest folder of the root that existed.
    Path folder;
    /// The part of `folder` that existed, where the file waits.
    Path home;
    /// A hidden name for the file that this one replaces.
    std::string backup = {};
    bool replaces = false;
  };

  PendingTree(Path root, Folder base, Path missing, Existing existing);

  Path folder_of(const std::string& path) const { return (missing_ / path).parent_path(); }
  /// ENOENT if it does not exist.
  Result<Folder> open(const Path& folder);
  /// As much of `folder` as exists.
  Result<Path> existing_part(const Path& folder);
  Status make_folders(const Path& folder);
  Status place(Member& member);
  void take_back(const Member& member);
  void remove(const Path& folder, const std::string& name, int flags);
  Status sync_folders();

  Path root_;
  /// The part of the root that did not exist.
  Path missing_;
  Existing existing_;
  /// The deepest folder of the root that existed.
  Folder base_;
  /// At most most_open() of those below it. Undoing a tree with fewer needs no new descriptor.
  std::map<Path, Folder> open_folders_;
  std::vector<Path> made_folders_;
  std::deque<Member> members_;
  size_t set_aside_ = 0;
};

}  // namespace memx::sys
