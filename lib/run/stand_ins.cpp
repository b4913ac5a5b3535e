#include "lib/run/stand_ins.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <climits>
#include <filesystem>

#include "core/text.h"
#include "lib/run/plain_files.h"
#include "lib/run/services.h"

namespace memx::run {
namespace {

constexpr std::string_view kNoteMark = "memx-run";
constexpr std::string_view kNul("\0", 1);

std::string note_for(const Entry& file) {
  return fmt::format("{1}{0}{2}{0}{3}{0}/{4}{0}", kNul, kNoteMark, file.tree->capsule().path(),
                     file.tree->identity(), file.path);
}

// The mode O_ACCMODE is Linux's for a descriptor that can neither read nor write.
bool prepare(int fd, std::string_view note, uint64_t size) {
  constexpr int kSeals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE;
  if (::ftruncate(fd, static_cast<off_t>(size)) != 0 ||
      ::pwrite(fd, note.data(), note.size(), 0) != std::ssize(note) ||
      ::fchmod(fd, kStandInMode & ~S_IFMT) != 0 || ::fcntl(fd, F_ADD_SEALS, kSeals) != 0) {
    return false;
  }
  const int blind = ::open(link_to(fd).c_str(), O_ACCMODE | O_CLOEXEC);
  if (blind < 0) return false;
  // In place, so that the program gets the lowest number that was free.
  const bool replaced = ::dup3(blind, fd, O_CLOEXEC) == fd;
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
  const std::string note = note_for(file);
  const std::lock_guard lock(mutex_);
  const int fd = ::memfd_create("memx-stand-in", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  struct stat facts{};
  if (fd < 0 || !prepare(fd, note, file.file->contents().size) || ::fstat(fd, &facts) != 0) {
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

  MEMX_ASSIGN(const sys::File file, sys::File::open(link_to(fd), sys::File::Caching::kBuffered));
  std::string note(3 * PATH_MAX, '\0');
  MEMX_TRY(file.read_some(0, as_writable_bytes(std::span(note))).status());
  const std::vector<std::string_view> fields = text::split(note, kNul);
  if (fields.size() != 4 || fields[0] != kNoteMark) return std::optional<Entry>();
  const std::string capsule(fields[1]);
  MEMX_ASSIGN(const auto tree, capsules_.open(AT_FDCWD, capsule.c_str()));
  const bool is_same = tree != nullptr && tree->identity() == fields[2];
  std::optional<Entry> entry = is_same ? tree->find(fields[3]) : std::nullopt;
  if (!entry || entry->is_folder()) {
    return fail(ESTALE, "{}: has been moved or replaced since another process opened it", capsule);
  }
  remember(facts, *entry);
  return entry;
}

}  // namespace memx::run
