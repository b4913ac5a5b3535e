#include "core/sys/pending_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <filesystem>

namespace memx::sys {
namespace {

constexpr uint64_t kFlushInterval = 8 * kMiB;
constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY;

Descriptor open_in(const Folder& folder, const char* name, int flags, mode_t mode = 0) {
  return Descriptor::from([&] { return ::openat(folder.fd(), name, flags | O_CLOEXEC, mode); });
}

// Linking by descriptor alone needs a privilege before Linux 6.10; this path needs none.
std::string proc_path(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

Status name_taken(const std::string& path) { return fail(EEXIST, "{}: already exists", path); }

int error_of(int result) { return result == 0 ? 0 : errno; }

int link_unnamed(const File& file, const Folder& folder, const std::string& name) {
  return error_of(::linkat(AT_FDCWD, proc_path(file.fd()).c_str(), folder.fd(), name.c_str(),
                           AT_SYMLINK_FOLLOW));
}

int rename_without_replacing(int home, const char* from, int folder, const char* to) {
  const int error = error_of(::renameat2(home, from, folder, to, RENAME_NOREPLACE));
  if (error != EINVAL && error != ENOSYS) return error;
  // NFS lacks the flag but has hard links. With neither, only a look beforehand is left.
  if (::linkat(home, from, folder, to, 0) == 0) return error_of(::unlinkat(home, from, 0));
  struct stat facts{};
  if (::fstatat(folder, to, &facts, AT_SYMLINK_NOFOLLOW) == 0) return EEXIST;
  return error_of(::renameat(home, from, folder, to));
}

/// As far as the caller may. Where a step is refused, the file is only more private.
void grant(int fd, const Permissions& wanted) {
  // read_back() opens the file as its owner.
  mode_t bits = wanted.bits | S_IRUSR;
  // Another group gets no more than everyone.
  if (::fchown(fd, -1, wanted.group) != 0) bits &= ~mode_t{S_IRWXG} | (bits & S_IRWXO) << 3;
  ::fchmod(fd, bits);
  [[maybe_unused]] const int refused = ::fchown(fd, wanted.owner, -1);
}

Status naming_outcome(int error, const std::string& path) {
  if (error == 0) return {};
  return error == EEXIST ? name_taken(path) : system_failure(error, "cannot create").in(path);
}

}  // namespace

Result<Folder> Folder::open(const std::string& path) {
  Descriptor descriptor = Descriptor::open(path.c_str(), kFolderFlags);
  if (!descriptor.valid()) return system_failure(errno, "cannot open the folder").in(path);
  return Folder(std::move(descriptor), path);
}

Result<Folder> Folder::child(const std::string& name) const {
  const std::string path = path_of(name);
  Descriptor descriptor = open_in(*this, name.c_str(), kFolderFlags | O_NOFOLLOW);
  if (descriptor.valid()) return Folder(std::move(descriptor), path);
  if (errno == ENOTDIR || errno == ELOOP) {
    return fail(ENOTDIR, "{}: is a link or a file where a folder is needed", path);
  }
  return system_failure(errno, "cannot open the folder").in(path);
}

Status Folder::check_name(const std::string& name, Existing existing) const {
  const std::string path = path_of(name);
  struct stat facts{};
  if (::fstatat(fd(), name.c_str(), &facts, AT_SYMLINK_NOFOLLOW) != 0) {
    return errno == ENOENT ? Status() : system_failure(errno, "cannot create").in(path);
  }
  // A link to a device or a folder is as unlikely to be meant as the thing itself.
  if (::fstatat(fd(), name.c_str(), &facts, 0) == 0) {
    if (S_ISDIR(facts.st_mode)) return fail(EISDIR, "{}: is a folder, not a file", path);
    if (!S_ISREG(facts.st_mode)) return fail(EINVAL, "{}: is not a regular file", path);
  }
  return existing == Existing::kReplace ? Status() : name_taken(path);
}

Result<std::optional<Permissions>> Folder::permissions_of(const std::string& name) const {
  struct stat facts{};
  if (::fstatat(fd(), name.c_str(), &facts, AT_SYMLINK_NOFOLLOW) != 0 && errno != ENOENT) {
    const int error = errno;
    return system_failure(error, "cannot create").in(path_of(name));
  }
  if (!S_ISREG(facts.st_mode)) return std::nullopt;
  return Permissions{facts.st_mode & 0777, facts.st_uid, facts.st_gid};
}

Status Folder::sync() const {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(fd()) == 0 || errno == EINVAL) return {};
  return system_failure(errno, "written, but cannot sync the folder").in(path_);
}

std::string Folder::path_of(const std::string& name) const {
  return path_ == "." ? name : (std::filesystem::path(path_) / name).string();
}

Result<PendingFile> PendingFile::create(const std::string& path, Existing existing) {
  const std::filesystem::path parts(path);
  if (path.empty()) return fail(EINVAL, "the output's path is empty");
  if (!parts.has_filename()) return fail(EISDIR, "{}: names a folder, not a file", path);
  MEMX_ASSIGN(Folder folder, Folder::open(parts.has_parent_path() ? parts.parent_path() : "."));
  MEMX_TRY(folder.check_name(parts.filename(), existing));
  MEMX_ASSIGN(const auto permissions, folder.permissions_of(parts.filename()));
  return create_in(std::move(folder), path, existing, permissions);
}

Result<PendingFile> PendingFile::create_in(Folder home, std::string path, Existing existing,
                                           std::optional<Permissions> permissions) {
  // Private at first, since a hidden name can be opened too.
  const mode_t mode = permissions ? 0600 : 0666;
  std::string hidden;
  Descriptor descriptor = open_in(home, ".", O_TMPFILE | O_RDWR, mode);
  if (!descriptor.valid() || ::access(proc_path(descriptor.get()).c_str(), F_OK) != 0) {
    hidden = fresh_hidden_name();
    descriptor = open_in(home, hidden.c_str(), O_CREAT | O_EXCL | O_RDWR, mode);
    if (!descriptor.valid()) return system_failure(errno, "cannot create").in(path);
  }
  if (permissions) grant(descriptor.get(), *permissions);
  return PendingFile(std::move(home), std::move(hidden), existing,
                     File(std::move(descriptor), std::move(path), false));
}

std::string PendingFile::fresh_hidden_name() {
  static std::atomic<unsigned> serial;
  // Process ids repeat between containers that share a folder; the clock tells them apart.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return fmt::format(".memx-{}-{:x}-{}.partial", ::getpid(), now, serial++);
}

PendingFile::PendingFile(Folder home, std::string hidden, Existing existing, File file)
    : home_(std::move(home)),
      hidden_name_(std::move(hidden)),
      existing_(existing),
      file_(std::move(file)) {}

PendingFile::PendingFile(PendingFile&& other) noexcept
    : home_(std::move(other.home_)),
      hidden_name_(std::exchange(other.hidden_name_, {})),
      existing_(other.existing_),
      file_(std::move(other.file_)),
      written_since_flush_(other.written_since_flush_) {}

PendingFile::~PendingFile() {
  if (!hidden_name_.empty()) ::unlinkat(home_.fd(), hidden_name_.c_str(), 0);
}

Status PendingFile::write(uint64_t offset, Bytes data) {
  MEMX_TRY(file_.write(offset, data));
  written_since_flush_ += data.size();
  if (written_since_flush_ < kFlushInterval) return {};
  written_since_flush_ = 0;
  // Waits for the previous interval, which can then be dropped, and starts on this one. A write
  // error is reported only once, so fsync would not repeat one that is ignored here.
  const int error = error_of(
      ::sync_file_range(file_.fd(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE));
  const bool unsupported = error == ENOSYS || error == EPERM || error == EINVAL;
  if (error != 0 && !unsupported) return system_failure(error, "cannot write").in(file_.path());
  file_.drop_cache(0, 0);
  return {};
}

Status PendingFile::sync() {
  if (::fsync(file_.fd()) != 0) return system_failure(errno, "cannot write").in(file_.path());
  file_.drop_cache(0, 0);
  return {};
}

Result<File> PendingFile::read_back() {
  MEMX_TRY(sync());
  const std::string& path = file_.path();
  const Result<File> opened =
      File::open(hidden_name_.empty() ? proc_path(file_.fd()) : home_.path_of(hidden_name_),
                 File::Caching::kDirect);
  MEMX_TRY(opened.status().in(path));
  // A second descriptor, so that messages name the output and not the way to it.
  Descriptor descriptor =
      Descriptor::from([&] { return ::fcntl(opened->fd(), F_DUPFD_CLOEXEC, 0); });
  if (!descriptor.valid()) return system_failure(errno, "cannot open").in(path);
  return File(std::move(descriptor), path, opened->direct());
}

std::string PendingFile::name() const { return std::filesystem::path(file_.path()).filename(); }

Status PendingFile::take_hidden_name() {
  if (!hidden_name_.empty()) return {};
  std::string hidden = fresh_hidden_name();
  MEMX_TRY(naming_outcome(link_unnamed(file_, home_, hidden), file_.path()));
  hidden_name_ = std::move(hidden);
  return {};
}

Status PendingFile::take_name(const Folder& folder) {
  const std::string to = name();
  if (hidden_name_.empty()) {
    const int error = link_unnamed(file_, folder, to);
    if (error != EEXIST || existing_ == Existing::kRefuse) {
      return naming_outcome(error, file_.path());
    }
    // Only rename can replace, and it needs a name to start from.
    MEMX_TRY(take_hidden_name());
  }
  const char* const from = hidden_name_.c_str();
  const int error = existing_ == Existing::kReplace
                        ? error_of(::renameat(home_.fd(), from, folder.fd(), to.c_str()))
                        : rename_without_replacing(home_.fd(), from, folder.fd(), to.c_str());
  if (error == 0) hidden_name_.clear();
  return naming_outcome(error, file_.path());
}

Status PendingFile::publish() {
  MEMX_TRY(sync());
  MEMX_TRY(take_name(home_));
  return home_.sync();
}

}  // namespace memx::sys
