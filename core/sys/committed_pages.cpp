#include "core/sys/committed_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "core/sys/memory.h"

namespace memx::sys {

Result<CommittedPages> CommittedPages::create(size_t size) {
  const bool huge = size >= kFrameSize;
  const size_t padding = huge ? kFrameSize - kernel_page_size() : 0;
  void* start =
      ::mmap(nullptr, size + padding, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return system_failure(ENOMEM, fmt::format("cannot map a block of {}", format_size(size)));
  }
  const MutableBytes padded(static_cast<std::byte*>(start), size + padding);
  const auto address = reinterpret_cast<uintptr_t>(start);
  const size_t lead = huge ? round_up(address, kFrameSize) - address : 0;
  unmap(padded.first(lead));
  unmap(padded.subspan(lead + size));

  CommittedPages pages(padded.subspan(lead, size));
  if (huge) use_huge_pages(pages.bytes(), true);
  return pages;
}

CommittedPages::~CommittedPages() { unmap(bytes_); }

void CommittedPages::shrink(size_t size) {
  const MutableBytes tail = bytes_.subspan(size);
  if (tail.empty()) return;
  if (size % kFrameSize != 0) split_huge_page(tail.first(kernel_page_size()));
  unmap(tail);
  bytes_ = bytes_.first(size);
}

uint64_t physical_memory() {
  return static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * kernel_page_size();
}

}  // namespace memx::sys
