#include "core/sys/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <algorithm>

#include "core/must_finish.h"
#include "core/sys/shared_block.h"
#include "core/sys/unnamed_file.h"

namespace memx::sys {
namespace {

flock range_of(short type, uint64_t first, uint64_t count) {
  flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = static_cast<off_t>(first);
  range.l_len = static_cast<off_t>(count);
  return range;
}

// Going past the limit would end the process with SIGXFSZ.
Status check_file_size(uint64_t end) {
  if (end <= file_size_limit()) return {};
  return fail(EFBIG, "there is a limit on file sizes (ulimit -f)");
}

}  // namespace

Result<MemoryFile> MemoryFile::create(const std::string& name) {
  Descriptor made = Descriptor::from(
      [&] { return ::memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!made.valid() || ::fchmod(made.get(), S_IRUSR | S_IWUSR) != 0) {
    return system_failure(errno, "cannot make a memfd");
  }
  if (::fallocate(made.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kFrameSize) != 0) {
    return system_failure(errno, "cannot free parts of a memfd");
  }
  return MemoryFile(File(std::move(made), name, false));
}

Result<std::vector<MemoryFile>> MemoryFile::find(const std::string& name) {
  MEMX_ASSIGN(const std::vector<int> processes, process_ids());
  std::vector<MemoryFile> found;
  std::vector<uint64_t> inodes;
  for (const int pid : processes) {
    struct stat process{};
    if (::stat(fmt::format("/proc/{}", pid).c_str(), &process) != 0) continue;
    if (process.st_uid != ::geteuid() && pid != ::getpid()) continue;
    for (const std::string& path : find_shared_blocks(pid, name)) {
      Result<File> opened = open_shared_block(path, name);
      if (!opened.ok()) continue;
      MemoryFile file(*std::move(opened));
      const Result<Facts> facts = file.facts();
      if (!facts.ok() || facts->owner != ::geteuid()) continue;
      if (std::ranges::find(inodes, facts->inode) != inodes.end()) continue;
      inodes.push_back(facts->inode);
      found.push_back(std::move(file));
    }
  }
  return found;
}

Result<MemoryFile> MemoryFile::reopen(Access access) const {
  const Descriptor::Number fd = file_.fd();
  const std::string path =
      MustFinish::retrying([&] { return fmt::format("/proc/self/fd/{}", int{fd}); });
  Descriptor again = Descriptor::open(path.c_str(), access == Access::kRead ? O_RDONLY : O_RDWR);
  if (!again.valid()) return system_failure(errno, "cannot open a memfd through /proc");
  return MemoryFile(File(std::move(again), file_.path(), false));
}

Result<MemoryFile::Facts> MemoryFile::facts() const {
  struct stat facts{};
  if (::fstat(file_.fd(), &facts) != 0) return system_failure(errno, "cannot examine a memfd");
  return Facts{facts.st_ino, static_cast<uint64_t>(facts.st_size),
               static_cast<uint64_t>(facts.st_blocks) * 512, facts.st_uid};
}

Status MemoryFile::fix_size(uint64_t size) const {
  MEMX_TRY(check_file_size(size));
  if (::ftruncate(file_.fd(), static_cast<off_t>(size)) == 0 &&
      ::fcntl(file_.fd(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    return {};
  }
  return system_failure(errno, "cannot size a memfd");
}

Status MemoryFile::write(uint64_t offset, std::span<const Bytes> parts) const {
  std::vector<iovec> vectors;
  size_t size = 0;
  for (const Bytes part : parts) {
    vectors.push_back({const_cast<std::byte*>(part.data()), part.size()});
    size += part.size();
  }
  MEMX_TRY(check_file_size(offset + size));
  const ssize_t written = ::pwritev(file_.fd(), vectors.data(), static_cast<int>(vectors.size()),
                                    static_cast<off_t>(offset));
  if (written == static_cast<ssize_t>(size)) return {};
  return system_failure(written < 0 ? errno : ENOMEM, "cannot write to a memfd");
}

// Most systems give a memfd no huge pages by itself, but a collapse is allowed everywhere.
void MemoryFile::make_huge(uint64_t offset, const Place& place) const {
  const Result<Mapping> frame = map(offset, kFrameSize);
  if (!frame.ok()) return;
  place(frame->bytes());
  constexpr std::byte kZero{};
  if (write(offset, Bytes(&kZero, 1)).ok() && set_readable(frame->bytes(), true)) {
    collapse(frame->bytes());
  }
}

void MemoryFile::free(uint64_t offset, uint64_t size) const {
  if (size > 0) free_blocks(file_, offset, size);
}

std::optional<uint64_t> MemoryFile::next_data(uint64_t offset) const {
  const off_t found = ::lseek(file_.fd(), static_cast<off_t>(offset), SEEK_DATA);
  return found < 0 ? std::nullopt : std::optional<uint64_t>(found);
}

bool MemoryFile::try_lock(Lock lock, uint64_t first, uint64_t count) const {
  flock range = range_of(lock == Lock::kShared ? F_RDLCK : F_WRLCK, first, count);
  return ::fcntl(file_.fd(), F_OFD_SETLK, &range) == 0;
}

void MemoryFile::unlock(uint64_t first, uint64_t count) const {
  flock range = range_of(F_UNLCK, first, count);
  ::fcntl(file_.fd(), F_OFD_SETLK, &range);
}

bool MemoryFile::is_locked_by_another(uint64_t first, uint64_t count) const {
  flock range = range_of(F_WRLCK, first, count);
  return ::fcntl(file_.fd(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

Result<Mapping> MemoryFile::map(uint64_t offset, size_t size) const {
  MEMX_ASSIGN(Mapping mapping, Mapping::create(size, kFrameSize, Mapping::Access::kNone));
  if (::mmap(mapping.data(), mapping.size(), PROT_NONE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
             file_.fd(), static_cast<off_t>(offset)) == MAP_FAILED) {
    return system_failure(errno, "cannot map a memfd");
  }
  // Under mlockall(MCL_FUTURE), making it writable would copy every page.
  sys::unlock(mapping.bytes());
  keep_from_core_dumps(mapping.bytes());
  return mapping;
}

bool MemoryFile::leaves_descriptors() const {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(int{file_.fd()}) < limit.rlim_cur / 2;
}

}  // namespace memx::sys
