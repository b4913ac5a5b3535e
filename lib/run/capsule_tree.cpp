#include "lib/run/capsule_tree.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "core/checksum.h"
#include "lib/run/plain_files.h"

namespace memx::run {
namespace {

namespace fs = std::filesystem;

std::string as_prefix(const std::string& folder) { return folder.empty() ? "" : folder + '/'; }

ino_t number_of(const CapsuleTree& tree, std::string_view path) {
  return checksum(as_bytes(std::span(path)), tree.facts().st_ino);
}

}  // namespace

struct stat Entry::facts() const {
  constexpr size_t kStatBlock = 512;
  struct stat facts = tree->facts();
  const uint64_t size = is_folder() ? kDiskBlock : file->contents().size;
  facts.st_ino = number_of(*tree, path);
  facts.st_size = static_cast<off_t>(size);
  facts.st_blocks = static_cast<blkcnt_t>(divide_up(size, kStatBlock));
  facts.st_nlink = 1;
  // Whoever may read the capsule may enter its folders.
  const mode_t readers = facts.st_mode & 0444;
  facts.st_mode = is_folder() ? S_IFDIR | readers | readers >> 2 : S_IFREG | readers;
  return facts;
}

std::vector<dirent> Entry::list() const {
  const std::string prefix = as_prefix(path);
  std::set<std::pair<std::string, bool>> names{{".", true}, {"..", true}};
  for (const StoredFile& stored : tree->capsule().files()) {
    if (!stored.path.starts_with(prefix)) continue;
    const size_t end = stored.path.find('/', prefix.size());
    names.emplace(stored.path.substr(0, end).substr(prefix.size()), end != std::string::npos);
  }
  std::vector<dirent> entries;
  for (const auto& [name, has_children] : names) {
    dirent& entry = entries.emplace_back();
    entry.d_ino = number_of(*tree, prefix + name);
    entry.d_reclen = sizeof entry;
    entry.d_type = has_children ? DT_DIR : DT_REG;
    name.copy(entry.d_name, sizeof entry.d_name - 1);
  }
  return entries;
}

CapsuleTree::CapsuleTree(std::shared_ptr<const Capsule> capsule, const struct stat& facts)
    : capsule_(std::move(capsule)), facts_(facts) {}

std::string CapsuleTree::identity_of(const struct stat& facts) {
  return fmt::format("{} {} {} {}.{}", facts.st_dev, facts.st_ino, facts.st_size,
                     facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
}

Entry CapsuleTree::entry_of(const StoredFile& file) const {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const PackedFile> packed = in_use_[&file].lock();
  if (packed == nullptr) in_use_[&file] = packed = std::make_shared<PackedFile>(capsule_, file);
  return {shared_from_this(), file.path, std::move(packed)};
}

std::optional<Entry> CapsuleTree::find(std::string_view inside) const {
  const std::vector<StoredFile>& files = capsule_->files();
  if (inside.empty() && files.size() == 1) return entry_of(files.front());
  std::string path = fs::path(inside).relative_path().lexically_normal();
  if (path == ".") path.clear();
  if (const auto file = std::ranges::find(files, path, &StoredFile::path); file != files.end()) {
    return entry_of(*file);
  }
  if (path.ends_with('/')) path.pop_back();
  const auto is_below = [prefix = as_prefix(path)](const StoredFile& file) {
    return file.path.starts_with(prefix);
  };
  if (std::ranges::none_of(files, is_below)) return std::nullopt;
  return Entry{shared_from_this(), path, nullptr};
}

std::optional<Entry> CapsuleTree::find_absent(std::string_view name) const {
  const std::vector<StoredFile>& files = capsule_->files();
  const auto file = std::ranges::find(files, name, &StoredFile::path);
  if (file != files.end()) return entry_of(*file);
  // The capsule has been given the name that the program expects.
  const bool is_renamed = files.size() == 1 &&
                          fs::path(files.front().path).extension() == fs::path(name).extension() &&
                          fs::path(capsule_->path()).stem() == fs::path(name).stem();
  return is_renamed ? std::optional(entry_of(files.front())) : std::nullopt;
}

Result<std::shared_ptr<const CapsuleTree>> Capsules::open(int folder, const char* path) {
  constexpr size_t kKept = 4;
  std::error_code unknown;
  const fs::path base =
      folder == AT_FDCWD ? fs::current_path(unknown) : fs::read_symlink(link_to(folder), unknown);
  const std::string location = base / path;

  const std::lock_guard lock(mutex_);
  struct stat facts{};
  if (::stat(location.c_str(), &facts) != 0 || facts.st_size == 0)
    return std::shared_ptr<const CapsuleTree>();
  for (const std::shared_ptr<const CapsuleTree>& tree : latest_) {
    if (tree->capsule().path() == location && tree->identity() == CapsuleTree::identity_of(facts)) {
      return tree;
    }
  }
  Result<sys::File> file = sys::File::open(location, sys::File::Caching::kDirect);
  if (file.status().code() == EACCES) return std::shared_ptr<const CapsuleTree>();
  MEMX_TRY(file.status());
  MEMX_ASSIGN(const bool is_capsule, format::has_magic(*file));
  if (!is_capsule) return std::shared_ptr<const CapsuleTree>();
  // Of the file that is open, in case another has just taken its path.
  if (::fstat(file->fd(), &facts) != 0) return system_failure(errno, "cannot examine").in(location);
  MEMX_ASSIGN(std::shared_ptr<const Capsule> capsule, Capsule::open(*std::move(file)));
  if (capsule->files().empty()) return std::shared_ptr<const CapsuleTree>();

  if (latest_.size() == kKept) latest_.pop_front();
  return latest_.emplace_back(std::make_shared<CapsuleTree>(std::move(capsule), facts));
}

}  // namespace memx::run
