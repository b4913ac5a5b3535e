// The kernel's view of the memory that processes share for their models.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <map>

namespace memx::test {

/// Paths in /proc of the commons that this process has open, by inode.
inline std::map<ino_t, std::string> open_commons(pid_t pid = ::getpid()) {
  std::map<ino_t, std::string> found;
  std::error_code gone;
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/fd", gone)) {
    struct stat facts{};
    if (std::filesystem::read_symlink(entry, gone).string().starts_with("/memfd:memx-commons") &&
        ::stat(entry.path().c_str(), &facts) == 0) {
      found[facts.st_ino] = entry.path();
    }
  }
  return found;
}

/// The memory that they take.
inline uint64_t commons_bytes(pid_t pid = ::getpid()) {
  uint64_t bytes = 0;
  for (const auto& [inode, path] : open_commons(pid)) {
    struct stat facts{};
    if (::stat(path.c_str(), &facts) == 0) bytes += facts.st_blocks * uint64_t{512};
  }
  return bytes;
}

}  // namespace memx::test
