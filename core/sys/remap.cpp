#include "core/sys/remap.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <array>
#include <charconv>
#include <cstring>

#include "core/log.h"
#include "core/sys/mapping_limits.h"
#include "core/sys/memory.h"
#include "core/sys/patience.h"

namespace memx::sys {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

int flags_of(Protection protection) {
  if (protection == Protection::kNone) return PROT_NONE;
  return protection == Protection::kRead ? PROT_READ : PROT_READ | PROT_WRITE;
}

// There is no caller to tell, and going on would show wrong bytes.
template <class Attempt>
void insist(const char* call, Attempt attempt) {
  for (Patience patience; !attempt();) {
    if (const int error = errno; !patience.wait_out(error)) {
      die(fmt::format("{}. The process may have reached vm.max_map_count, which is {}; raise it{}",
                      system_failure(error, call).message(), mapping_limit(),
                      name_mapping_limits()));
    }
  }
}

// Some kernels unmap the target before they find fault with the source.
void close_gap(std::byte* start, size_t size) {
  const int error = errno;
  void* filler = ::mmap(start, size, PROT_NONE, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0);
  // A kernel that does not know the flag takes the address for a hint.
  if (filler != MAP_FAILED && filler != start) ::munmap(filler, size);
  if (filler == start) keep_from_core_dumps({start, size});
  errno = error;
}

bool remap(std::byte* to, MutableBytes from, int flags) {
  if (::mremap(from.data(), from.size(), from.size(), MREMAP_MAYMOVE | MREMAP_FIXED | flags, to) ==
      to) {
    return true;
  }
  close_gap(to, from.size());
  return false;
}

}  // namespace

void protect(MutableBytes range, Protection protection) {
  insist("mprotect",
         [&] { return ::mprotect(range.data(), range.size(), flags_of(protection)) == 0; });
}

void map_afresh(MutableBytes range) {
  insist("mmap", [&] {
    return ::mmap(range.data(), range.size(), PROT_NONE, kAnonymous | MAP_FIXED, -1, 0) !=
           MAP_FAILED;
  });
  ::munlock(range.data(), range.size());
  keep_from_core_dumps(range);
}

void publish_copy(std::byte* to, Bytes from, Protection protection) {
  for (size_t piece = from.size(); !from.empty(); to += piece, from = from.subspan(piece)) {
    piece = std::min(piece, from.size());
    void* start = nullptr;
    insist("mmap", [&] {
      start = ::mmap(nullptr, piece, PROT_READ | PROT_WRITE, kAnonymous | MAP_POPULATE, -1, 0);
      // Under a limit there may be addresses for less.
      if (start == MAP_FAILED) piece = std::min(piece, 4 * kPageSize);
      return start != MAP_FAILED;
    });
    const MutableBytes copy(static_cast<std::byte*>(start), piece);
    keep_from_core_dumps(copy);
    std::memcpy(copy.data(), from.data(), piece);
    if (protection != Protection::kReadWrite) protect(copy, protection);
    insist("mremap", [&] { return remap(to, copy, 0); });
  }
}

bool can_transplant() {
  const size_t page = kernel_page_size();
  const Result<Mapping> pages = Mapping::create(2 * page);
  return pages.ok() && transplant(pages->data() + page, pages->bytes().first(page));
}

bool transplant(std::byte* to, MutableBytes from) { return remap(to, from, MREMAP_DONTUNMAP); }

bool move_mapping(std::byte* to, Mapping from) {
  if (!remap(to, from.bytes(), 0)) return false;
  from.forget();
  return true;
}

bool replace_by_copy(MutableBytes frame, std::byte* slot) {
  if (slot == nullptr) {
    publish_copy(frame.data(), frame, Protection::kReadWrite);
    return false;
  }
  std::memcpy(slot, frame.data(), frame.size());
  if (transplant(frame.data(), {slot, frame.size()})) return true;
  publish_copy(frame.data(), {slot, frame.size()}, Protection::kReadWrite);
  return false;
}

BackDoor BackDoor::open() {
  BackDoor door;
  door.memory_ = Descriptor::open("/proc/self/mem", O_WRONLY);
  const Result<Mapping> closed = Mapping::create(1, kDiskBlock, Mapping::Access::kNone);
  constexpr std::byte kMark{1};
  // Reading it back also shows that /proc is this process's own.
  const bool works = closed.ok() && door.write(closed->data(), {&kMark, 1}) &&
                     open_access(closed->bytes()).ok() && *closed->data() == kMark;
  return works ? std::move(door) : BackDoor();
}

bool BackDoor::write(std::byte* to, Bytes from) const {
  return memory_.valid() && ::pwrite(memory_.get(), from.data(), from.size(),
                                     reinterpret_cast<off_t>(to)) == std::ssize(from);
}

uint64_t mapping_limit() {
  uint64_t limit = 65530;
  const Descriptor file = Descriptor::open("/proc/sys/vm/max_map_count", O_RDONLY);
  std::array<char, 24> text{};
  const ssize_t size = file.valid() ? ::read(file.get(), text.data(), text.size()) : 0;
  if (size > 0) std::from_chars(text.data(), text.data() + size, limit);
  return limit;
}

bool for_each_mapping(const std::function<void(const std::byte*)>& visit) {
  const Descriptor file = Descriptor::open("/proc/self/maps", O_RDONLY);
  if (!file.valid()) return false;
  std::array<char, 8192> text;
  uintptr_t start = 0;
  bool in_start = true;
  ssize_t size = 0;
  while ((size = ::read(file.get(), text.data(), text.size())) > 0) {
    for (const char letter : std::span(text).first(size)) {
      if (letter == '\n') {
        visit(reinterpret_cast<const std::byte*>(std::exchange(start, 0)));
        in_start = true;
      } else if (letter == '-') {
        in_start = false;
      } else if (in_start) {
        start = start * 16 + (letter <= '9' ? letter - '0' : letter - 'a' + 10);
      }
    }
  }
  return size == 0;
}

}  // namespace memx::sys
