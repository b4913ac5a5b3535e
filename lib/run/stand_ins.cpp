#include "lib/run/stand_ins.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "capsule/printable.h"
#include "core/checksum.h"
#include "lib/run/plain_files.h"
#include "lib/run/services.h"

namespace memx::run {
namespace {

constexpr std::string_view kMark = "memx-run:";
/// The kernel's limit for a file in memory.
constexpr size_t kLongestName = 249;

/// Changes with the file and with the capsule's version.
std::string tag_of(const CapsuleTree& tree, std::string_view inside) {
  const std::string both = fmt::format("{}/{}", tree.identity(), inside);
  return fmt::format("{:016x}", checksum(as_bytes(std::span(both))));
}

std::string name_for(const Entry& file) {
  std::string name =
      fmt::format("{}{}{}", kMark, tag_of(*file.tree, file.path), file.tree->capsule().path());
  name.resize(std::min(name.size(), kLongestName));
  return name;
}

/// What follows the mark in its name.
std::optional<std::string> note_of(int fd) {
  constexpr std::string_view kBefore = "/memfd:", kAfter = " (deleted)";
  std::error_code unknown;
  const std::string link = std::filesystem::read_symlink(link_to(fd), unknown);
  const std::string start = fmt::format("{}{}", kBefore, kMark);
  if (!link.starts_with(start) || !link.ends_with(kAfter)) return std::nullopt;
  return link.substr(start.size(), link.size() - start.size() - kAfter.size());
}

// The mode O_ACCMODE is Linux's for a descriptor that can neither read nor write.
bool prepare(int fd) {
  constexpr int kSeals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE;
  if (::fcntl(fd, F_ADD_SEALS, kSeals) != 0) return false;
  const int blind = ::open(link_to(fd).c_str(), O_ACCMODE | O_CLOEXEC);
  if (blind < 0) return false;
  // In place, so that the program gets the lowest number that was free.
  const bool replaced =
      ::fchmod(fd, kStandInMode & ~S_IFMT) == 0 && ::dup3(blind, fd, O_CLOEXEC) == fd;
  ::close(blind);
  return replaced;
}

}  // namespace

StandIns::Key StandIns::key_of(const struct stat& facts) {
  return {facts.st_ino, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
}

// memx does not see them closed, so it looks for those that are still open.
void StandIns::remember(const struct stat& facts, const Entry& file) {
  std::map<Key, Entry> still_open{{key_of(facts), file}};
  std::error_code error;
  for (std::filesystem::directory_iterator link("/proc/thread-self/fd", error), end;
       !error && link != end; link.increment(error)) {
    struct stat other{};
    if (::stat(link->path().c_str(), &other) == 0 && is_stand_in(other)) {
      still_open.insert(known_.extract(key_of(other)));
    }
  }
  if (error) still_open.merge(known_);
  known_ = std::move(still_open);
}

Result<int> StandIns::open(const Entry& file) {
  const std::string name = name_for(file);
  const std::lock_guard lock(mutex_);
  const int fd = ::memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING);
  struct stat facts{};
  if (fd < 0 || !prepare(fd) || ::fstat(fd, &facts) != 0) {
    const int error = errno;
    if (fd >= 0) ::close(fd);
    return system_failure(error, "cannot make a descriptor, which takes memfd_create and /proc")
        .in(file.file->contents().name);
  }
  remember(facts, file);
  return fd;
}

Result<std::optional<Entry>> StandIns::find(int fd) {
  struct stat facts{};
  if (::fstat(fd, &facts) != 0 || !is_stand_in(facts)) return std::optional<Entry>();
  const std::lock_guard lock(mutex_);
  if (const auto known = known_.find(key_of(facts)); known != known_.end()) {
    return std::optional(known->second);
  }

  const std::optional<std::string> note = note_of(fd);
  const size_t end_of_tag = note ? note->find('/') : std::string::npos;
  if (!note || end_of_tag == std::string::npos) return std::optional<Entry>();
  const std::string tag = note->substr(0, end_of_tag), capsule = note->substr(end_of_tag);
  if (kMark.size() + note->size() == kLongestName) {
    return fail(ENAMETOOLONG, "{}...: the path is too long for its descriptor to be inherited",
                printable(capsule));
  }
  MEMX_ASSIGN(const auto tree, capsules_.open(AT_FDCWD, capsule.c_str()));
  if (tree != nullptr) {
    for (const StoredFile& stored : tree->capsule().files()) {
      if (tag_of(*tree, stored.path) != tag) continue;
      const Entry entry = tree->entry_of(stored);
      remember(facts, entry);
      return std::optional(entry);
    }
  }
  return fail(ESTALE, "{}: has been moved or replaced since another process opened it",
              printable(capsule));
}

}  // namespace memx::run
