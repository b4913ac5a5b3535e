#include "lib/runtime/allocation.h"

#include <algorithm>

#include "core/must_finish.h"
#include "lib/runtime/lifecycle.h"
#include "uffd/transfer/workbench.h"

namespace memx::runtime {

Result<std::shared_ptr<Allocation>> Allocation::create(Request request) {
  MEMX_ASSIGN(const auto heap, started_heap());
  auto draft = std::make_shared<Allocation>(heap, request);
  if (request.owner) {
    MEMX_ASSIGN(draft->reserved_, request.owner->reserve(draft->size_, request.replaced));
  }
  const Result<PageRange> pages = heap->take_addresses(draft->size_, request.alignment);
  if (!pages.ok()) {
    if (request.owner) request.owner->count_pressure_event();
    return pages.status();
  }
  try {
    heap->space().allocate(*pages, request.tensor ? hint_of(*request.tensor) : Hint());
  } catch (const std::bad_alloc&) {
    heap->give_back(*pages);
    throw;
  }
  draft->in_heap_ = *pages;
  return draft;
}

Allocation::Allocation(std::shared_ptr<Heap> heap, Request request)
    : heap_(std::move(heap)),
      owner_(std::move(request.owner)),
      size_(std::max<uint64_t>(request.size, 1)),
      tensor_(request.tensor),
      flags_(divide_up(size_, kPageSize)) {}

Allocation::~Allocation() {
  if (reserved_) owner_->release(*reserved_, {}, {});
  if (in_heap_.count == 0) return;
  space().free(in_heap_);
  heap_->give_back(in_heap_);
}

Status Allocation::publish(Allocation* replaced) {
  MEMX_TRY(heap_->add(shared_from_this()));
  const MustFinish must_finish;
  const Usage removed = replaced == nullptr ? Usage() : replaced->withdraw(this);
  const std::lock_guard lock(mutex_);
  Usage added;
  // A shutdown may have freed it already.
  if (state_ == State::kDraft) {
    added = count_all(true);
    state_ = State::kLive;
  }
  if (owner_) owner_->release(*std::exchange(reserved_, std::nullopt), removed, added);
  return {};
}

void Allocation::free() {
  const Usage removed = withdraw(nullptr);
  if (owner_) owner_->account(removed, {});
}

Usage Allocation::withdraw(Allocation* heir) {
  heap_->remove(*this);
  std::unique_lock lock(mutex_);
  const Usage removed = state_ == State::kLive ? count_all(false) : Usage();
  state_ = State::kFreed;
  lock.unlock();
  if (owner_) owner_->working_set().forget(*this, heir);
  return removed;
}

uint64_t Allocation::offset_of(const void* address) const {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(data());
}

uint64_t Allocation::bytes_in(PageRange pages) const {
  return std::min(pages.end() * kPageSize, size_) - pages.first * kPageSize;
}

Status Allocation::adopt(uint64_t page, EncodedPage stored, Space::Origin origin) const {
  Status adopted = space().adopt(in_heap_.first + page, stored, origin);
  if (adopted.code() != EINVAL) return adopted;
  // A fault from an earlier use of these addresses can be served this late, and maps zeros.
  const PageOut out(data() + page * kPageSize, kPageSize);
  return Workbench::of_this_thread().decoder.decode(stored, out);
}

std::vector<FlagMap::Run> Allocation::flags(PageRange pages) const {
  const std::lock_guard lock(mutex_);
  return flags_.runs(pages);
}

Status Allocation::set_flags(PageRange pages, uint32_t flags) {
  if (pages.count == 0) return {};
  const std::lock_guard lock(mutex_);
  change_flags(pages, [flags](uint32_t) { return flags; });
  // Also pages that were pinned before: they may have been evicted since.
  return (flags & kPinFlags) != 0 ? space().pin(in_heap(pages)) : Status();
}

void Allocation::relax_flags(PageRange pages, const std::function<uint32_t(uint32_t)>& change) {
  const std::lock_guard lock(mutex_);
  change_flags(pages, change);
}

void Allocation::change_flags(PageRange pages, const std::function<uint32_t(uint32_t)>& change) {
  for (const FlagMap::Run& run : flags_.runs(pages)) {
    const uint32_t flags = change(run.flags);
    if (flags == run.flags) continue;
    flags_.assign(run.pages, flags);
    if ((run.flags & kPinFlags) != 0 && (flags & kPinFlags) == 0) space().unpin(in_heap(run.pages));
    if (state_ != State::kLive) continue;
    const Usage added = count_flags(run.pages, flags, true);
    const Usage removed = count_flags(run.pages, run.flags, false);
    if (owner_) owner_->account(removed, added);
  }
}

// Changes the heap's gauges, and returns the change that is due to the owner's.
Usage Allocation::count_flags(PageRange pages, uint32_t flags, bool adding) const {
  const auto count = [&](uint32_t flag, std::atomic<uint64_t>& gauge) -> uint64_t {
    if ((flags & flag) == 0) return 0;
    gauge += adding ? pages.count : -pages.count;
    return bytes_in(pages);
  };
  return {.hot_bytes = count(MEMX_TENSOR_FLAG_HOT, heap_->hot_pages),
          .no_compress_bytes = count(MEMX_TENSOR_FLAG_NO_COMPRESS, heap_->no_compress_pages)};
}

Usage Allocation::count_all(bool adding) const {
  Usage all{.allocations = 1,
            .bytes = size_,
            .tensors = tensor_ ? 1U : 0U,
            .tensor_bytes = tensor_ ? size_ : 0,
            .weight_bytes = role() == MEMX_TENSOR_ROLE_WEIGHT ? size_ : 0,
            .kv_cache_bytes = role() == MEMX_TENSOR_ROLE_KV_CACHE ? size_ : 0};
  // Without a list of the runs, so that freeing works when memory has run out.
  for (uint64_t page = 0; page < in_heap_.count;) {
    const FlagMap::Run run = flags_.run_from(page, in_heap_.count);
    page = run.pages.end();
    const Usage flagged = count_flags(run.pages, run.flags, adding);
    all.hot_bytes += flagged.hot_bytes;
    all.no_compress_bytes += flagged.no_compress_bytes;
  }
  return all;
}

}  // namespace memx::runtime
