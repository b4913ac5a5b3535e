#include "lib/preload/models.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstring>

#include "lib/run/services.h"

namespace memx::preload {
namespace {

/// The paths in a variable of the environment.
class Names {
 public:
  constexpr explicit Names(const char* variable) : variable_(variable) {}

  /// Programs that set their title write over the environment.
  void keep() {
    const char* names = std::getenv(variable_);
    kept_ = names != nullptr ? ::strdup(names) : "";
  }

  template <class Test>
  bool any(const Test& test) const {
    const char* next = kept_;
    if (next == nullptr) next = std::getenv(variable_);
    while (const char* end = next != nullptr ? std::strchr(next, '\n') : nullptr) {
      if (test(std::string_view(next, end))) return true;
      next = end + 1;
    }
    return false;
  }

 private:
  const char* variable_;
  std::atomic<const char*> kept_ = nullptr;
};

constinit Names named_files(run::kNamedFilesVariable), named_capsules(run::kNamedCapsulesVariable);

[[gnu::constructor]] void keep_names() {
  named_files.keep();
  named_capsules.keep();
}

bool is_named(const struct stat& facts) {
  return named_files.any([&](std::string_view named) {
    std::array<char, PATH_MAX> path{};
    std::memcpy(path.data(), named.data(), std::min(named.size(), path.size() - 1));
    struct stat other{};
    return libc().fstatat(AT_FDCWD, path.data(), &other, 0) == 0 && other.st_dev == facts.st_dev &&
           other.st_ino == facts.st_ino;
  });
}

bool begins_as_model(int fd, uint64_t size) {
  // A whole block, in case the file is open for direct I/O.
  constexpr size_t kBlock = 4096;
  alignas(kBlock) std::array<char, kBlock> head;
  uint64_t length = 0;
  if (libc().pread(fd, head.data(), head.size(), 0) <= ssize_t{sizeof length}) return false;
  std::memcpy(&length, head.data(), sizeof length);
  const char first = head[sizeof length];
  return std::memcmp(head.data(), "GGUF", 4) == 0 ||
         (length > 0 && length < size && (first == '{' || first == ' '));
}

std::string_view last_part(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

}  // namespace

FileKind kind_of(int fd, struct stat& facts) {
  const KeepErrno keep_errno;
  if (libc().fstat(fd, &facts) != 0 || !S_ISREG(facts.st_mode)) return FileKind::kOther;
  if (run::is_stand_in(facts)) return FileKind::kStandIn;
  // Reading a file of /proc or /sys may have effects, and those have no blocks.
  if (facts.st_size == 0 || (facts.st_blocks == 0 && facts.st_size <= ::getpagesize())) {
    return FileKind::kOther;
  }
  if (is_named(facts)) return FileKind::kNamed;
  return begins_as_model(fd, facts.st_size) ? FileKind::kModel : FileKind::kOther;
}

bool is_stand_in(int fd) {
  const KeepErrno keep_errno;
  struct stat facts{};
  return libc().fstat(fd, &facts) == 0 && run::is_stand_in(facts);
}

bool leads_to_stand_in(int folder, const char* path) {
  const KeepErrno keep_errno;
  struct stat facts{};
  return libc().fstatat(folder, path, &facts, 0) == 0 && run::is_stand_in(facts);
}

bool is_name_of_capsule(std::string_view path) {
  return path.ends_with(run::kCapsuleSuffix) || named_capsules.any([&](std::string_view named) {
    return last_part(named) == last_part(path);
  });
}

}  // namespace memx::preload
