#include "core/sys/memory.h"

#include "core/log.h"
#include "core/sys/mapping_limits.h"
#include "core/sys/patience.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace memx::sys {
namespace {

// Newer than the headers of some supported systems.
constexpr int kPopulateRead = 22, kCollapse = 25;

bool advise(MutableBytes range, int advice) {
  return ::madvise(range.data(), range.size(), advice) == 0;
}

Status mapping_failure(size_t size) {
  const Status failure =
      system_failure(ENOMEM, fmt::format("cannot reserve {} of addresses", format_size(size)));
  return fail(ENOMEM, "{}{}", failure.message(), name_mapping_limits());
}

}  // namespace

Result<Mapping> Mapping::create(size_t size, size_t alignment, Access access) {
  constexpr size_t kLargest = size_t{1} << 56;
  if (size > kLargest || alignment > kLargest) return mapping_failure(std::max(size, alignment));
  size = round_up(std::max<size_t>(size, 1), kernel_page_size());
  alignment = std::max(alignment, kernel_page_size());

  // No access at first: under mlockall(MCL_FUTURE) an accessible mapping is filled at once.
  const size_t padded = size + alignment - kernel_page_size();
  void* start =
      ::mmap(nullptr, padded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return mapping_failure(size);
  const auto address = reinterpret_cast<uintptr_t>(start);
  const size_t lead = round_up(address, alignment) - address;
  std::byte* data = static_cast<std::byte*>(start) + lead;
  if (lead > 0) ::munmap(start, lead);
  if (padded > lead + size) ::munmap(data + size, padded - lead - size);

  Mapping mapping({data, size});
  ::munlock(data, size);
  keep_from_core_dumps(mapping.bytes());
  if (access == Access::kReadWrite) MEMX_TRY(open_access(mapping.bytes()));
  return mapping;
}

Mapping::~Mapping() { unmap(bytes_); }

size_t kernel_page_size() { return static_cast<size_t>(::sysconf(_SC_PAGESIZE)); }

Status open_access(MutableBytes range) {
  if (::mprotect(range.data(), range.size(), PROT_READ | PROT_WRITE) == 0) return {};
  return mapping_failure(range.size());
}

bool set_readable(MutableBytes range, bool readable) {
  return ::mprotect(range.data(), range.size(), readable ? PROT_READ : PROT_NONE) == 0;
}

void discard(MutableBytes range) {
  for (Patience patience; !advise(range, MADV_DONTNEED);) {
    const int error = errno;
    // EINVAL if the application has called mlockall since the range was mapped.
    ::munlock(range.data(), range.size());
    if (!patience.wait()) die(system_failure(error, "cannot free memory with madvise").message());
  }
}

bool discard_frees_page_tables() {
  static const bool frees = [] {
    const Result<Mapping> frame = Mapping::create(kFrameSize, kFrameSize);
    if (!frame.ok()) return false;
    const auto touch = [&] { return *static_cast<const volatile std::byte*>(frame->data()); };
    use_huge_pages(frame->bytes(), false);
    touch();
    discard(frame->bytes());
    use_huge_pages(frame->bytes(), true);
    touch();
    unsigned char last_is_present = 0;
    return ::mincore(frame->bytes().last(kernel_page_size()).data(), 1, &last_is_present) == 0 &&
           (last_is_present & 1U) != 0;
  }();
  return frees;
}

void unmap(MutableBytes range) {
  if (!range.empty() && ::munmap(range.data(), range.size()) != 0) discard(range);
}

void unlock(MutableBytes range) { ::munlock(range.data(), range.size()); }

void use_huge_pages(MutableBytes range, bool huge) {
  advise(range, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void populate(MutableBytes range) { advise(range, kPopulateRead); }

bool collapse(MutableBytes frame) { return advise(frame, kCollapse); }

void keep_from_core_dumps(MutableBytes range) { advise(range, MADV_DONTDUMP); }

void split_huge_page(MutableBytes part) { advise(part, MADV_COLD); }

Status keep_from_children(MutableBytes range) {
  return advise(range, MADV_DONTFORK) ? Status() : system_failure(errno, "madvise(MADV_DONTFORK)");
}

Status give_to_children(MutableBytes range) {
  return advise(range, MADV_DOFORK) ? Status() : system_failure(errno, "madvise(MADV_DOFORK)");
}

void block_addresses(MutableBytes range) {
  if (::mprotect(range.data(), range.size(), PROT_NONE) == 0) return;
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
  if (::mmap(range.data(), range.size(), PROT_NONE, kFlags, -1, 0) != MAP_FAILED) return;
  // Left open, its missing pages would read as zeros.
  ::munmap(range.data(), range.size());
}

}  // namespace memx::sys
