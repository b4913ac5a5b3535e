#include "lib/preload/copies.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "lib/preload/models.h"
#include "lib/preload/runtime.h"

namespace memx::preload {
namespace {

constinit std::atomic<uint64_t> copied_bytes = 0;
constinit std::atomic<bool> has_warned = false;

/// As one does who hashes or copies a file.
bool reuses_buffer(const void* out) {
  [[gnu::tls_model(
      "initial-exec")]] static constinit thread_local std::array<const void*, 4> latest{};
  if (std::ranges::find(latest, out) != latest.end()) return true;
  std::shift_right(latest.begin(), latest.end(), 1);
  latest.front() = out;
  return false;
}

}  // namespace

void note_copy(int fd, const void* out, size_t size) {
  // Too little to matter to any budget.
  constexpr uint64_t kLeastToWarnOf = 8 << 20;
  if (has_warned || InsideMemx::now() || reuses_buffer(out)) return;
  const InsideMemx inside;
  struct stat facts{};
  const FileKind kind = kind_of(fd, facts);
  // memx marks its own descriptors with a signal.
  if (kind == FileKind::kOther || ::fcntl(fd, F_GETSIG) != 0) return;
  const uint64_t copied = copied_bytes += size;
  if (copied < std::max<uint64_t>(facts.st_size / 2, kLeastToWarnOf)) return;
  if (has_warned.exchange(true)) return;
  warn({program_invocation_short_name,
        " is reading its model into ordinary memory, which is outside the budget. memx can page "
        "only what a program maps: look for an option such as mmap or use_mmap"});
}

}  // namespace memx::preload
