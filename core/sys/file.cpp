#include "core/sys/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "core/sys/memory.h"

namespace memx::sys {
namespace {

uint64_t nanoseconds(timespec time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

// Some file systems accept the flag and then refuse the reads, so only a read settles it.
bool switch_to_direct(int fd) {
  if (::fcntl(fd, F_SETFL, O_DIRECT) != 0) return false;
  alignas(kDiskBlock) std::byte block[kDiskBlock];
  if (::pread(fd, block, sizeof block, 0) >= 0) return true;
  ::fcntl(fd, F_SETFL, 0);
  return false;
}

Result<File> File::open(const std::string& path, Caching caching) {
  // O_NONBLOCK keeps a FIFO from blocking the call before it can be refused.
  Descriptor descriptor = Descriptor::open(path.c_str(), O_RDONLY | O_NONBLOCK);
  struct stat facts{};
  if (!descriptor.valid() || ::fstat(descriptor.get(), &facts) != 0 ||
      ::fcntl(descriptor.get(), F_SETFL, 0) != 0) {
    const int error = errno;
    return system_failure(error, "cannot open").in(path);
  }
  if (S_ISDIR(facts.st_mode)) return fail(EISDIR, "{}: is a folder, not a file", path);
  if (!S_ISREG(facts.st_mode)) return fail(EINVAL, "{}: is not a regular file", path);
  const bool direct = caching == Caching::kDirect && switch_to_direct(descriptor.get());
  return File(std::move(descriptor), path, direct);
}

Result<uint64_t> File::size() const {
  struct stat facts{};
  if (::fstat(fd(), &facts) != 0) return system_failure(errno, "cannot get the size").in(path_);
  return static_cast<uint64_t>(facts.st_size);
}

Result<FileStamp> File::stamp() const {
  struct stat facts{};
  if (::fstat(fd(), &facts) != 0) return system_failure(errno, "cannot examine").in(path_);
  return FileStamp{facts.st_dev, facts.st_ino, static_cast<uint64_t>(facts.st_size),
                   nanoseconds(facts.st_mtim), nanoseconds(facts.st_ctim)};
}

bool File::is_at(const std::string& path) const {
  struct stat mine{};
  struct stat other{};
  return ::fstat(fd(), &mine) == 0 && ::stat(path.c_str(), &other) == 0 &&
         mine.st_dev == other.st_dev && mine.st_ino == other.st_ino;
}

Result<size_t> File::read_some(uint64_t offset, MutableBytes out) const {
  size_t done = 0;
  while (done < out.size()) {
    const ssize_t count =
        ::pread(fd(), out.data() + done, out.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return system_failure(errno, "cannot read").in(path_);
    done += count;
    // A direct read stops off a block boundary only at the end, and cannot resume from there.
    if (count == 0 || (direct_ && done % kDiskBlock != 0)) break;
  }
  return done;
}

Status File::read(uint64_t offset, MutableBytes out) const {
  MEMX_ASSIGN(const size_t count, read_some(offset, out));
  if (count == out.size()) return {};
  return ends_before(offset + out.size());
}

Status File::read_unaligned(uint64_t offset, MutableBytes out) const {
  if (!direct_ || out.empty()) return read(offset, out);
  MEMX_ASSIGN(const Mapping bounce, Mapping::create(kBounceSize));
  MEMX_TRY(keep_from_children(bounce.bytes()));
  while (!out.empty()) {
    const size_t skip = offset % kDiskBlock;
    const size_t wanted = std::min(out.size(), kBounceSize - skip);
    const MutableBytes blocks = bounce.bytes().first(round_up(skip + wanted, kDiskBlock));
    MEMX_ASSIGN(const size_t count, read_some(offset - skip, blocks));
    if (count < skip + wanted) return ends_before(offset + out.size());
    std::memcpy(out.data(), blocks.data() + skip, wanted);
    offset += wanted;
    out = out.subspan(wanted);
  }
  return {};
}

Status File::ends_before(uint64_t end) const {
  return fail(EIO, "{}: truncated: the file ends before byte {}", path_, end);
}

Status File::write(uint64_t offset, Bytes data) const {
  while (!data.empty()) {
    const ssize_t count = ::pwrite(fd(), data.data(), data.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return system_failure(count < 0 ? errno : ENOSPC, "cannot write").in(path_);
    offset += count;
    data = data.subspan(count);
  }
  return {};
}

void File::drop_cache(uint64_t offset, uint64_t length) const {
  ::posix_fadvise(fd(), static_cast<off_t>(offset), static_cast<off_t>(length),
                  POSIX_FADV_DONTNEED);
}

}  // namespace memx::sys
