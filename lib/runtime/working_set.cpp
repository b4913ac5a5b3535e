#include "lib/runtime/working_set.h"

#include "lib/runtime/allocation.h"

namespace memx::runtime {
namespace {

constexpr uint32_t kHotFlags = MEMX_TENSOR_FLAG_HOT | MEMX_TENSOR_FLAG_READ_MOSTLY;

uint64_t bytes_in(const Allocation& allocation, const PageSet& pages) {
  uint64_t bytes = 0;
  for (const PageRange run : pages) bytes += allocation.bytes_in(run);
  return bytes;
}

}  // namespace

Status WorkingSet::move_window(Allocation& allocation, const Move& move) {
  std::unique_lock lock(mutex_);
  if (allocation.freed()) return {};
  const bool old_one_ends = ephemeral_ == &allocation;
  if (ephemeral_ != nullptr && !old_one_ends) cool_window(*ephemeral_);
  const PageSet old = untrack(allocation);
  const bool stays = !old_one_ends && move.pages.without(old).empty();
  const PageSet& wanted = stays ? old : move.pages;

  // The budget has its say first, so that nothing is restored only to be cooled.
  const bool too_large = budget_ != 0 && bytes_in(allocation, wanted) > budget_;
  const PageSet window = too_large ? wanted.first(budget_ / kPageSize) : wanted;
  const PageSet refused = wanted.without(window);
  const PageSet dropped = old.without(wanted);
  cool(allocation, refused);
  cool(allocation, dropped);
  track(allocation, window, {move.priority, ++clock_});
  enforce_budget();

  Status pinned;
  if (ranks_.contains(&allocation)) {
    if (move.ephemeral && !stays) ephemeral_ = &allocation;
    for (const PageRange run : move.pages.without(refused)) {
      if (pinned.ok()) pinned = allocation.set_flags(run, kHotFlags);
    }
  }
  lock.unlock();
  compress(allocation, dropped, move.exit);
  return pinned;
}

void WorkingSet::end_ephemeral_window() {
  const std::lock_guard lock(mutex_);
  if (ephemeral_ != nullptr) cool_window(*ephemeral_);
}

void WorkingSet::close_window(Allocation& allocation, Exit exit) {
  std::unique_lock lock(mutex_);
  PageSet pages = untrack(allocation);
  if (pages.empty()) pages = allocation.pages();
  cool(allocation, pages);
  lock.unlock();
  compress(allocation, pages, exit);
}

void WorkingSet::forget(const Allocation& allocation, Allocation* heir) {
  const std::lock_guard lock(mutex_);
  const auto found = ranks_.find(&allocation);
  if (found == ranks_.end()) return;
  const Rank rank = found->second;
  const bool ephemeral = ephemeral_ == &allocation;
  const PageSet window = untrack(allocation);
  if (heir == nullptr || heir->freed()) return;
  const PageSet cut_off = window.without(heir->pages());
  track(*heir, window.without(cut_off), rank);
  if (ephemeral && ranks_.contains(heir)) ephemeral_ = heir;
  // A last page that was partly used may be whole now.
  enforce_budget();
}

void WorkingSet::set_budget(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  budget_ = bytes;
  enforce_budget();
}

void WorkingSet::end_epoch(bool retire) {
  std::unique_lock lock(mutex_);
  const auto ended = std::exchange(windows_, {});
  ranks_.clear();
  bytes_ = budget_ = 0;
  ephemeral_ = nullptr;
  if (!retire) return lock.unlock();
  for (const auto& [rank, window] : ended) cool(*window.allocation, window.pages);
  lock.unlock();
  for (const auto& [rank, window] : ended) {
    compress(*window.allocation, window.pages, Exit::kSealLater);
  }
}

void WorkingSet::track(Allocation& allocation, PageSet pages, Rank rank) {
  if (pages.empty()) return;
  const uint64_t bytes = bytes_in(allocation, pages);
  // Made first, so that running out of memory leaves both tables as they were.
  decltype(ranks_) entry{{&allocation, rank}};
  windows_.emplace(rank, Window{allocation.shared_from_this(), std::move(pages)});
  ranks_.merge(entry);
  bytes_ += bytes;
}

PageSet WorkingSet::untrack(const Allocation& allocation) {
  const auto rank = ranks_.extract(&allocation);
  if (rank.empty()) return {};
  if (ephemeral_ == &allocation) ephemeral_ = nullptr;
  const auto window = windows_.extract(rank.mapped());
  bytes_ -= bytes_in(allocation, window.mapped().pages);
  return std::move(window.mapped().pages);
}

void WorkingSet::cool_window(Allocation& allocation) { cool(allocation, untrack(allocation)); }

void WorkingSet::enforce_budget() {
  while (budget_ != 0 && bytes_ > budget_) cool_window(*windows_.begin()->second.allocation);
}

}  // namespace memx::runtime
