#include "guard/bounce.h"

#include <sys/mman.h>

#include <array>

namespace memx::guard {
namespace {

constinit std::array<std::atomic<std::byte*>, 4> kept{};

std::byte* take_kept() {
  for (std::atomic<std::byte*>& place : kept) {
    if (std::byte* data = place.exchange(nullptr)) return data;
  }
  return nullptr;
}

bool keep(std::byte* data) {
  for (std::atomic<std::byte*>& place : kept) {
    if (std::byte* empty = nullptr; place.compare_exchange_strong(empty, data)) return true;
  }
  return false;
}

}  // namespace

// Not a sys::Mapping, whose failure allocates.
Bounce::Bounce(size_t size, Use use) : reusable_(size <= kSmall && use == Use::kForTheCall) {
  // Disks move huge pages faster.
  const bool huge = size >= kFrameSize;
  const size_t length = reusable_ ? kSmall : size + (huge ? kFrameSize : 1);
  const int saved_errno = errno;
  void* start = reusable_ ? take_kept() : nullptr;
  if (start == nullptr) {
    start = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
  if (start != MAP_FAILED) {
    mapping_ = {static_cast<std::byte*>(start), length};
    const auto address = reinterpret_cast<uintptr_t>(start);
    data_ = mapping_.data() + (huge ? round_up(address, kFrameSize) - address : 0);
    if (huge) ::madvise(data_, size, MADV_HUGEPAGE);
  }
  errno = saved_errno;
}

Bounce::~Bounce() {
  if (data_ == nullptr || (reusable_ && keep(data_))) return;
  const int saved_errno = errno;
  ::munmap(mapping_.data(), mapping_.size());
  errno = saved_errno;
}

}  // namespace memx::guard
