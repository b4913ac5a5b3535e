#include "core/sys/pending_tree.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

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
    : root_(std::move(root)), missing_(std::move(missing)), existing_(existing) {
  folders_.emplace(Path(), std::move(base));
}

size_t PendingTree::most_open() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::max<size_t>(limit.rlim_cur / 2, 1);
}

Result<PendingTree::Path> PendingTree::open_existing(const Path& folder) {
  Path reached;
  for (const Path& part : folder) {
    if (!folders_.contains(reached / part)) {
      Result<Folder> child = folders_.at(reached).child(part);
      if (child.status().code() == ENOENT) break;
      MEMX_TRY(child.status());
      folders_.emplace(reached / part, *std::move(child));
    }
    reached /= part;
  }
  return reached;
}

Status PendingTree::check(const std::string& path) {
  MEMX_ASSIGN(const Path reached, open_existing(folder_of(path)));
  if (reached != folder_of(path)) return {};
  return folders_.at(reached).check_name(Path(path).filename(), existing_);
}

Result<PendingFile*> PendingTree::add(const std::string& path) {
  // Folders made below this one will be on its file system.
  MEMX_ASSIGN(const Path home, open_existing(folder_of(path)));
  std::optional<mode_t> permissions;
  if (home == folder_of(path)) {
    MEMX_ASSIGN(permissions, folders_.at(home).permissions_of(Path(path).filename()));
  }
  MEMX_ASSIGN(PendingFile file,
              PendingFile::create_in(folders_.at(home), path_of(path), existing_, permissions));
  members_.push_back({std::move(file), folder_of(path)});
  return &members_.back().file;
}

Status PendingTree::set_aside() {
  for (; set_aside_ < members_.size(); ++set_aside_) {
    PendingFile& pending = members_[set_aside_].file;
    MEMX_TRY(pending.take_hidden_name());
    pending.file_ = File(Descriptor(), pending.file_.path(), false);
  }
  return {};
}

Status PendingTree::make_folders(const Path& folder) {
  Path reached;
  for (const Path& part : folder) {
    const Folder& parent = folders_.at(reached);
    reached /= part;
    if (folders_.contains(reached)) continue;
    if (::mkdirat(parent.fd(), part.c_str(), 0777) == 0) {
      made_folders_.push_back(reached);
    } else if (const int error = errno; error != EEXIST) {
      return system_failure(error, "cannot make the folder").in(parent.path_of(part));
    }
    MEMX_ASSIGN(Folder child, parent.child(part));
    folders_.emplace(reached, std::move(child));
  }
  return {};
}

Status PendingTree::place(Member& member) {
  MEMX_TRY(make_folders(member.folder));
  const Folder& folder = folders_.at(member.folder);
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

void PendingTree::take_back(const Member& member) const {
  const int folder = folders_.at(member.folder).fd();
  const std::string name = member.file.name();
  // Where the old file is gone for good, the new one is better than none.
  if (!member.replaces) ::unlinkat(folder, name.c_str(), 0);
  if (!member.backup.empty()) ::renameat(folder, member.backup.c_str(), folder, name.c_str());
}

Status PendingTree::publish() {
  for (size_t placed = 0; placed < members_.size(); ++placed) {
    Status status = place(members_[placed]);
    if (status.ok()) continue;
    while (placed > 0) take_back(members_[--placed]);
    for (auto made = made_folders_.rbegin(); made != made_folders_.rend(); ++made) {
      ::unlinkat(folders_.at(made->parent_path()).fd(), made->filename().c_str(), AT_REMOVEDIR);
    }
    return status;
  }
  for (const Member& member : members_) {
    if (member.backup.empty()) continue;
    ::unlinkat(folders_.at(member.folder).fd(), member.backup.c_str(), 0);
  }
  for (const auto& [path, folder] : folders_) MEMX_TRY(folder.sync());
  return {};
}

}  // namespace memx::sys
