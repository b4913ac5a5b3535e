#include "core/commons/meeting.h"

#include <thread>

#include "core/checksum.h"
#include "core/commons/layout.h"
#include "core/sys/loaded_object.h"
#include "core/sys/unnamed_file.h"

namespace memx::commons {
namespace {

using sys::MemoryFile;

uint64_t this_build() {
  uint64_t hash = checksum(std::as_bytes(std::span(MEMX_VERSION)));
  sys::LoadedObject::for_each([&](const sys::LoadedObject& object) {
    if (!object.contains(reinterpret_cast<const void*>(&this_build))) return;
    object.for_each_note_segment([&](Bytes notes) { hash = checksum(notes, hash); });
  });
  return hash;
}

}  // namespace

// Each makes an empty file first and looks for others then, so of two that come together at least
// one sees the other's. A file is given its size once its maker has seen no rival.
Result<MemoryFile> meet(uint64_t key) {
  // A rival that stays may have been stopped.
  constexpr int kMostTries = 8;
  if (sys::file_size_limit() < kFileSize) return fail(EFBIG, "ulimit -f limits file sizes");
  const std::string name = fmt::format("memx-commons-{:016x}-{:016x}", this_build(), key);
  for (int tries = 1;; ++tries) {
    uint64_t dice = 0;
    {
      MEMX_ASSIGN(MemoryFile own, MemoryFile::create(name));
      if (!own.leaves_descriptors()) return fail(EMFILE, "few descriptors are left (ulimit -n)");
      MEMX_ASSIGN(const MemoryFile::Facts own_facts, own.facts());
      MEMX_ASSIGN(const std::vector<MemoryFile> found, MemoryFile::find(name));
      bool has_rival = false;
      for (const MemoryFile& other : found) {
        MEMX_ASSIGN(const MemoryFile::Facts facts, other.facts());
        if (facts.size == kFileSize) return other.reopen(MemoryFile::Access::kReadWrite);
        has_rival |= facts.inode != own_facts.inode;
      }
      if (!has_rival || tries == kMostTries) {
        MEMX_TRY(own.fix_size(kFileSize));
        return own;
      }
      dice = checksum(std::as_bytes(std::span(&own_facts.inode, 1)));
    }
    std::this_thread::sleep_for(std::chrono::microseconds(dice % 2000 * tries));
  }
}

}  // namespace memx::commons
