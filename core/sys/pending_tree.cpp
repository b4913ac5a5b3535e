#include "core/sys/pending_tree.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <set>

namespace memx::sys {

Result<PendingTree> PendingTree::create(const std::string& root, Existing existing) {
  if (root.empty()) return fail(EINVAL, "the output's path is empty");
  std::error_code error;
  Path whole = root;
  // A ".." after a missing folder leads back to ones that exist.
  if (std::find(whole.begin(), whole.end(), "..") != whole.end()) {
    whole = std::filesystem::weakly_canonical(std::filesystem::absolute(whole, error), error);
    if (error) return system_failure(error.value(), "cannot open the folder").in(root);
  }
  Path base;
  Path missing;
  for (const Path& part : whole) {
    if (part.empty() || part == ".") continue;
    (missing.empty() && std::filesystem::exists(base / part, error) ? base : missing) /= part;
  }
  MEMX_ASSIGN(Folder folder, Folder::open(base.empty() ? "." : base));
  return PendingTree(base / missing, std::move(folder), missing, existing);
}

PendingTree::PendingTree(Path root, Folder base, Path missing, Existing existing)
    : root_(std::move(root)),
      missing_(std::move(missing)),
      existing_(existing),
      base_(std::move(base)) {}

size_t PendingTree::most_open() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  // A quarter each for the files, the folders that they wait in, open_folders_ and the caller.
  return std::max<size_t>(limit.rlim_cur / 4, 1);
}

Result<Folder> PendingTree::open(const Path& folder) {
  std::vector<Path> closed;
  Path known = folder;
  for (; !known.empty() && !open_folders_.contains(known); known = known.parent_path()) {
    closed.push_back(known.filename());
  }
  Folder reached = known.empty() ? base_ : open_folders_.at(known);
  for (; !closed.empty(); closed.pop_back()) {
    MEMX_ASSIGN(reached, reached.child(closed.back()));
    if (open_folders_.size() >= most_open()) open_folders_.clear();
    open_folders_.emplace(known /= closed.back(), reached);
  }
  return reached;
}

Result<PendingTree::Path> PendingTree::existing_part(const Path& folder) {
  Path reached;
  for (const Path& part : folder) {
    const Status opened = open(reached / part).status();
    if (opened.code() == ENOENT) break;
    MEMX_TRY(opened);
    reached /= part;
  }
  return reached;
}

Status PendingTree::check(const std::string& path) {
  const Result<Folder> folder = open(folder_of(path));
  if (folder.status().code() == ENOENT) return {};
  MEMX_TRY(folder.status());
  return folder->check_name(Path(path).filename(), existing_);
}

Result<PendingFile*> PendingTree::add(const std::string& path) {
  // Folders made below this one will be on its file system.
  MEMX_ASSIGN(const Path home, existing_part(folder_of(path)));
  MEMX_ASSIGN(const Folder folder, open(home));
  std::optional<Permissions> permissions;
  if (home == folder_of(path)) {
    MEMX_ASSIGN(permissions, folder.permissions_of(Path(path).filename()));
  }
  MEMX_ASSIGN(PendingFile file,
              PendingFile::create_in(folder, path_of(path), existing_, permissions));
  members_.push_back({std::move(file), folder_of(path), home});
  return &members_.back().file;
}

Status PendingTree::set_aside() {
  for (; set_aside_ < members_.size(); ++set_aside_) {
    Member& member = members_[set_aside_];
    PendingFile& pending = member.file;
    MEMX_TRY(pending.take_hidden_name());
    pending.file_ = File(Descriptor(), pending.file_.path(), false);
    // Its folder is closed too. A link put on this path later cannot lead to another's file,
    // since the name is unique.
    pending.hidden_name_ = member.home / pending.hidden_name_;
    pending.home_ = base_;
  }
  return {};
}

Status PendingTree::make_folders(const Path& folder) {
  MEMX_ASSIGN(Path reached, existing_part(folder));
  auto part = std::next(folder.begin(), std::distance(reached.begin(), reached.end()));
  for (; part != folder.end(); ++part) {
    MEMX_ASSIGN(const Folder parent, open(reached));
    reached /= *part;
    if (::mkdirat(parent.fd(), part->c_str(), 0777) == 0) {
      made_folders_.push_back(reached);
    } else if (const int error = errno; error != EEXIST) {
      return system_failure(error, "cannot make the folder").in(parent.path_of(*part));
    }
  }
  return {};
}

Status PendingTree::place(Member& member) {
  MEMX_TRY(make_folders(member.folder));
  MEMX_ASSIGN(const Folder folder, open(member.folder));
  const std::string name = member.file.name();
  // Nothing can fail after the last file, so what that replaces needs no second name.
  if (existing_ == Existing::kReplace && &member != &members_.back()) {
    std::string backup = PendingFile::fresh_hidden_name();
    const bool linked = ::linkat(folder.fd(), name.c_str(), folder.fd(), backup.c_str(), 0) == 0;
    member.replaces = linked || errno != ENOENT;
    if (linked) member.backup = std::move(backup);
  }
  Status named = member.file.take_name(folder);
  if (!named.ok() && !member.backup.empty()) ::unlinkat(folder.fd(), member.backup.c_str(), 0);
  return named;
}

void PendingTree::take_back(const Member& member) {
  const Result<Folder> opened = open(member.folder);
  if (!opened.ok()) return;
  const Descriptor::Number folder = opened->fd();
  const std::string name = member.file.name();
  // Where the old file is gone for good, the new one is better than none.
  if (!member.replaces) ::unlinkat(folder, name.c_str(), 0);
  if (!member.backup.empty()) ::renameat(folder, member.backup.c_str(), folder, name.c_str());
}

void PendingTree::remove(const Path& folder, const std::string& name, int flags) {
  const Result<Folder> opened = open(folder);
  if (opened.ok()) ::unlinkat(opened->fd(), name.c_str(), flags);
}

Status PendingTree::sync_folders() {
  std::set<Path> changed;
  for (const Path& made : made_folders_) changed.insert(made.parent_path());
  for (const Member& member : members_) changed.insert({member.folder, member.home});
  for (const Path& path : changed) {
    MEMX_ASSIGN(const Folder folder, open(path));
    MEMX_TRY(folder.sync());
  }
  return {};
}

Status PendingTree::publish() {
  for (size_t placed = 0; placed < members_.size(); ++placed) {
    Status status = place(members_[placed]);
    if (status.ok()) continue;
    while (placed > 0) take_back(members_[--placed]);
    for (auto made = made_folders_.rbegin(); made != made_folders_.rend(); ++made) {
      remove(made->parent_path(), made->filename(), AT_REMOVEDIR);
    }
    return status;
  }
  for (const Member& member : members_) {
    if (!member.backup.empty()) remove(member.folder, member.backup, 0);
  }
  return sync_folders();
}

}  // namespace memx::sys
