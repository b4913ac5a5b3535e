// Files that appear whole or not at all.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "core/sys/file.h"

namespace memx::sys {

/// What to do about a file that already has the name.
enum class Existing { kRefuse, kReplace };

struct Permissions {
  mode_t bits;
  uid_t owner;
  gid_t group;
};

/// An open folder. Copies share one descriptor. Thread-safe.
class Folder {
 public:
  static Result<Folder> open(const std::string& path);

  /// The folder `name` directly inside this one; ENOENT if there is none. Never follows a link.
  Result<Folder> child(const std::string& name) const;

  /// Whether a file could take the name now. Only regular files and links are ever replaced.
  Status check_name(const std::string& name, Existing existing) const;

  /// Those of the regular file `name`. None for a link, or if there is no such file.
  Result<std::optional<Permissions>> permissions_of(const std::string& name) const;

  /// Makes the changes to its names durable.
  Status sync() const;

  Descriptor::Number fd() const { return descriptor_->get(); }
  std::string path_of(const std::string& name) const;

 private:
  Folder(Descriptor descriptor, std::string path)
      : descriptor_(std::make_shared<Descriptor>(std::move(descriptor))), path_(std::move(path)) {}

  std::shared_ptr<const Descriptor> descriptor_;
  std::string path_;
};

/// A file that has no name until publish(), so that a failed or killed writer leaves nothing. Where
/// the file system lacks O_TMPFILE it has a hidden name meanwhile, which only a kill leaves behind.
/// Not thread-safe.
class PendingFile {
 public:
  /// EEXIST, here or in publish(), if the name is taken and may not be replaced. A regular file
  /// that is to be replaced passes on the Permissions that it has now.
  static Result<PendingFile> create(const std::string& path, Existing existing);

  PendingFile(PendingFile&& other) noexcept;
  ~PendingFile();

  const File& file() const { return file_; }

  /// Keeps the file's share of the page cache to a few tens of MiB.
  Status write(uint64_t offset, Bytes data);

  /// Waits until the file is on the disk, and takes it out of the page cache.
  Status sync();
  /// Syncs and opens the file again, so that reads show what the disk has.
  Result<File> read_back();

  /// Gives the file its name, durably. A link of that name is replaced, not followed.
  Status publish();

 private:
  friend class PendingTree;

  /// `home` is the folder of `path`, or else the one in which that is going to be made.
  static Result<PendingFile> create_in(Folder home, std::string path, Existing existing,
                                       std::optional<Permissions> permissions);
  static std::string fresh_hidden_name();
  PendingFile(Folder home, std::string hidden, Existing existing, File file);

  std::string name() const;
  Status take_hidden_name();
  Status take_name(const Folder& folder);

  Folder home_;
  /// A path from home_. Empty while the file has no name, and once it is published.
  std::string hidden_name_;
  Existing existing_;
  File file_;
  uint64_t written_since_flush_ = 0;
};

}  // namespace memx::sys
