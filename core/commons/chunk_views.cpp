#include "core/commons/chunk_views.h"

#include "core/commons/layout.h"

namespace memx::commons {
namespace {

/// Calls `visit(page, size)` for each huge page of the range, with the size of its part.
template <class Visit>
void for_each_huge_page(uint64_t start, uint64_t size, Visit visit) {
  for (uint64_t page = round_down(start, kFrameSize); page < start + size; page += kFrameSize) {
    visit(page, std::min(page + kFrameSize, start + size) - std::max(page, start));
  }
}

}  // namespace

int64_t ChunkViews::Window::neighbours(uint64_t start, uint64_t size) const {
  const auto after = chunks.lower_bound(start);
  const bool has_left =
      after != chunks.begin() && std::prev(after)->first + std::prev(after)->second == start;
  return (has_left ? 1 : 0) + (chunks.contains(start + size) ? 1 : 0);
}

const std::byte* ChunkViews::show(const Commons::Hold& chunk) {
  const uint64_t base = round_down(chunk.offset(), kWindowSize);
  const uint64_t start = chunk.offset() - base;
  const MutexLock lock(mutex_);
  if (!windows_.contains(base)) {
    Result<sys::Mapping> mapping = chunk.file().map(base, kWindowSize);
    if (!mapping.ok()) return nullptr;
    windows_[base].mapping = *std::move(mapping);
  }
  Window& window = windows_.at(base);
  const MutableBytes all = window.mapping.bytes();
  const int64_t new_runs = 1 - window.neighbours(start, chunk.size());
  if (window.chunks.contains(start) || (new_runs > 0 && runs_left_ <= 0) ||
      !sys::set_readable(all.subspan(start, chunk.size()), true)) {
    if (window.chunks.empty()) windows_.erase(base);
    return nullptr;
  }
  runs_left_ -= new_runs;
  window.chunks[start] = chunk.size();
  for_each_huge_page(start, chunk.size(), [&](uint64_t page, uint64_t size) {
    window.shown[page] += size;
    if (window.shown[page] == kFrameSize) sys::collapse(all.subspan(page, kFrameSize));
  });
  return &all[start];
}

void ChunkViews::hide(const Commons::Hold& chunk) {
  const uint64_t base = round_down(chunk.offset(), kWindowSize);
  const uint64_t start = chunk.offset() - base;
  const MutexLock lock(mutex_);
  Window& window = windows_.at(base);
  window.chunks.erase(start);
  runs_left_ += 1 - window.neighbours(start, chunk.size());
  if (window.chunks.empty()) {
    windows_.erase(base);
    return;
  }
  for_each_huge_page(start, chunk.size(),
                     [&](uint64_t page, uint64_t size) { window.shown[page] -= size; });
  const MutableBytes bytes = window.mapping.bytes().subspan(start, chunk.size());
  // If it stays readable, nothing reads it.
  sys::set_readable(bytes, false);
  sys::discard(bytes);
}

}  // namespace memx::commons
