#include "uffd/memory/read_buffers.h"

#include "core/must_finish.h"

#include <algorithm>

namespace memx {
namespace {

size_t class_capacity(size_t size_class) {
  const size_t pages = kPageSize << size_class;
  return round_up(pages + pages / 32 + 2 * kDiskBlock, sys::kernel_page_size());
}

}  // namespace

size_t ReadBuffers::class_of(size_t size) {
  size_t size_class = 0;
  while (size_class < kClasses && class_capacity(size_class) < size) ++size_class;
  return size_class;
}

size_t ReadBuffers::capacity_for(size_t size) {
  const size_t size_class = class_of(size);
  return size_class < kClasses ? class_capacity(size_class)
                               : round_up(size, sys::kernel_page_size());
}

ReadBuffers::Buffer::~Buffer() {
  if (mapping_.size() == 0) return;
  const size_t size_class = class_of(mapping_.size());
  const auto keep = [&] {
    const MutexLock lock(owner_->mutex_);
    owner_->idle_[size_class].push_back(std::move(mapping_));
  };
  if (size_class == kClasses || !MustFinish::unless_out_of_memory(keep)) {
    owner_->budget_.refund(Budget::Use::kBuffers, mapping_.size());
  }
}

size_t ReadBuffers::cost_of(size_t size) const {
  if (size == 0) return 0;
  const size_t size_class = class_of(size);
  const MutexLock lock(mutex_);
  return size_class < kClasses && !idle_[size_class].empty() ? 0 : capacity_for(size);
}

Result<ReadBuffers::Buffer> ReadBuffers::take(size_t size) {
  if (const size_t size_class = class_of(size); size_class < kClasses) {
    const MutexLock lock(mutex_);
    if (std::vector<sys::Mapping>& idle = idle_[size_class]; !idle.empty()) {
      Buffer buffer(this, std::move(idle.back()));
      idle.pop_back();
      return buffer;
    }
  }
  // A huge page is pinned for a read in one step, and reaches the device as one segment.
  const size_t capacity = capacity_for(size);
  const bool huge = capacity >= kFrameSize;
  MEMX_ASSIGN(sys::Mapping mapping, sys::Mapping::create(capacity, huge ? kFrameSize : kDiskBlock));
  MEMX_TRY(sys::keep_from_children(mapping.bytes()));
  sys::use_huge_pages(mapping.bytes(), false);
  if (huge) sys::use_huge_pages(mapping.bytes().first(kFrameSize), true);
  budget_.charge(Budget::Use::kBuffers, mapping.size());
  return Buffer(this, std::move(mapping));
}

bool ReadBuffers::has_idle() const {
  const MutexLock lock(mutex_);
  return std::any_of(idle_.begin(), idle_.end(), [](const auto& idle) { return !idle.empty(); });
}

uint64_t ReadBuffers::trim(size_t count) {
  std::vector<sys::Mapping> doomed;
  uint64_t freed = 0;
  {
    const MutexLock lock(mutex_);
    for (auto idle = idle_.rbegin(); idle != idle_.rend(); ++idle) {
      for (; doomed.size() < count && !idle->empty(); idle->pop_back()) {
        freed += idle->back().size();
        doomed.push_back(std::move(idle->back()));
      }
    }
  }
  doomed.clear();
  budget_.refund(Budget::Use::kBuffers, freed);
  return freed;
}

}  // namespace memx
