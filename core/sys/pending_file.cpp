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
constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

std::string fresh_hidden_name() {
  static std::atomic<unsigned> serial;
  // Process ids repeat between containers that share a folder; the clock tells them apart.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return fmt::format(".memx-{}-{:x}-{}.partial", ::getpid(), now, serial++);
}

// Linking by descriptor alone needs a privilege before Linux 6.10; this path needs none.
std::string proc_path(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

Status name_taken(const std::string& path) { return fail(EEXIST, "{}: already exists", path); }

int error_of(int result) { return result == 0 ? 0 : errno; }

// Some file systems cannot sync a folder, and say so with EINVAL.
int sync_folder(int fd) { return ::fsync(fd) == 0 || errno == EINVAL ? 0 : errno; }

int rename_without_replacing(int folder, const char* from, const char* to) {
  const int error = error_of(::renameat2(folder, from, folder, to, RENAME_NOREPLACE));
  if (error != EINVAL && error != ENOSYS) return error;
  // NFS lacks the flag but has hard links. With neither, only a look beforehand is left.
  if (::linkat(folder, from, folder, to, 0) == 0) return error_of(::unlinkat(folder, from, 0));
  struct stat facts{};
  if (::fstatat(folder, to, &facts, AT_SYMLINK_NOFOLLOW) == 0) return EEXIST;
  return error_of(::renameat(folder, from, folder, to));
}

}  // namespace

Result<Folder> Folder::open(const std::string& path) {
  Descriptor descriptor(::open(path.c_str(), kFolderFlags));
  if (!descriptor.valid()) return system_failure(errno, "cannot open the folder").in(path);
  return Folder(std::move(descriptor), path);
}

Result<Folder> Folder::make(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return system_failure(error.value(), "cannot make the folder").in(path);
  return open(path);
}

Result<Folder> Folder::make_child(const std::string& name) const {
  const std::string path = path_of(name);
  const int error = ::mkdirat(fd(), name.c_str(), 0777) == 0 ? sync_folder(fd()) : errno;
  if (error != 0 && error != EEXIST)
    return system_failure(error, "cannot make the folder").in(path);
  Descriptor descriptor(::openat(fd(), name.c_str(), kFolderFlags | O_NOFOLLOW));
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

std::string Folder::path_of(const std::string& name) const {
  return path_ == "." ? name : (std::filesystem::path(path_) / name).string();
}

Result<PendingFile> PendingFile::create(const std::string& path, Existing existing) {
  const std::filesystem::path parts(path);
  if (path.empty()) return fail(EINVAL, "the output's path is empty");
  if (!parts.has_filename()) return fail(EISDIR, "{}: names a folder, not a file", path);
  MEMX_ASSIGN(Folder folder, Folder::open(parts.has_parent_path() ? parts.parent_path() : "."));
  return create(std::move(folder), parts.filename(), existing);
}

Result<PendingFile> PendingFile::create(Folder folder, std::string name, Existing existing) {
  MEMX_TRY(folder.check_name(name, existing));
  std::string path = folder.path_of(name);
  std::string hidden;
  Descriptor descriptor(::openat(folder.fd(), ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0666));
  if (!descriptor.valid() || ::access(proc_path(descriptor.get()).c_str(), F_OK) != 0) {
    hidden = fresh_hidden_name();
    const int fd =
        ::openat(folder.fd(), hidden.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
    if (fd < 0) return system_failure(errno, "cannot create").in(path);
    descriptor = Descriptor(fd);
  }
  return PendingFile(std::move(folder), std::move(name), std::move(hidden), existing,
                     File(std::move(descriptor), std::move(path), false));
}

PendingFile::PendingFile(Folder folder, std::string name, std::string hidden, Existing existing,
                         File file)
    : folder_(std::move(folder)),
      name_(std::move(name)),
      hidden_name_(std::move(hidden)),
      existing_(existing),
      file_(std::move(file)) {}

PendingFile::PendingFile(PendingFile&& other) noexcept
    : folder_(std::move(other.folder_)),
      name_(std::move(other.name_)),
      hidden_name_(std::exchange(other.hidden_name_, {})),
      existing_(other.existing_),
      file_(std::move(other.file_)),
      written_since_flush_(other.written_since_flush_) {}

PendingFile::~PendingFile() {
  if (!hidden_name_.empty()) ::unlinkat(folder_.fd(), hidden_name_.c_str(), 0);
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

int PendingFile::take_name() {
  const int folder = folder_.fd();
  if (hidden_name_.empty()) {
    const auto link_as = [&, self = proc_path(file_.fd())](const std::string& name) {
      return error_of(::linkat(AT_FDCWD, self.c_str(), folder, name.c_str(), AT_SYMLINK_FOLLOW));
    };
    const int error = link_as(name_);
    if (error != EEXIST || existing_ == Existing::kRefuse) return error;
    // Only rename can replace, and it needs a name to start from.
    std::string hidden = fresh_hidden_name();
    if (const int hidden_error = link_as(hidden); hidden_error != 0) return hidden_error;
    hidden_name_ = std::move(hidden);
  }
  return existing_ == Existing::kReplace
             ? error_of(::renameat(folder, hidden_name_.c_str(), folder, name_.c_str()))
             : rename_without_replacing(folder, hidden_name_.c_str(), name_.c_str());
}

Status PendingFile::publish() {
  const std::string& path = file_.path();
  if (::fsync(file_.fd()) != 0) return system_failure(errno, "cannot write").in(path);
  file_.drop_cache(0, 0);
  if (const int error = take_name(); error != 0) {
    return error == EEXIST ? name_taken(path) : system_failure(error, "cannot create").in(path);
  }
  hidden_name_.clear();
  const int error = sync_folder(folder_.fd());
  return error == 0 ? Status()
                    : system_failure(error, "written, but cannot sync its folder").in(path);
}

}  // namespace memx::sys
