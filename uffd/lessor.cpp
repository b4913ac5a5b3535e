#include "uffd/lessor.h"

#include <cstring>

#include "uffd/transfer/workbench.h"

namespace memx {
namespace {

/// Bounds the time for which a lease takes the pager's mutex.
constexpr uint64_t kMostFrames = 16;
static_assert(kMostFrames * kPagesPerFrame <= UINT16_MAX);

/// A holder may fault, and that fault may need the pool's memory. So each lease is sure of only
/// these segments, and gets more only while all leases together stay within their share.
constexpr size_t kSureSegments = 2;

uint64_t share_in_frames(const Budget& budget) { return budget.limit() / 8 / kFrameSize; }

/// Resident pages are not held, and a long lease in a small budget would see its last ones evicted.
PageRange within_reach(PageRange pages, const Budget& budget) {
  const uint64_t frames = std::clamp<uint64_t>(share_in_frames(budget), 1, kMostFrames);
  return {pages.first,
          std::min(pages.count, frames * kPagesPerFrame - pages.first % kPagesPerFrame)};
}

}  // namespace

Result<PageLease> Lessor::lease(Region& region, PageRange wanted, std::optional<PageRange> matrix) {
  MEMX_CHECK(wanted.count > 0);
  wanted = within_reach(wanted, budget_);
  std::optional<Supply::Call> call;
  if (matrix && region.image() != nullptr) {
    call.emplace(Supply::Call{region, *matrix, wanted, numa_.current_node()});
  }
  const auto prepare_locked = [&]() MEMX_UNLOCKED -> Result<PageLease> {
    Lock lock(mutex_);
    if (call) supply_.note(*call);
    MEMX_ASSIGN(PageLease prepared, prepare(lock, region, wanted, call ? &*call : nullptr));
    if (call) supply_.leased(lock, *call, prepared.pages(), prepared.delivered_);
    return prepared;
  };
  MEMX_ASSIGN(PageLease lease, prepare_locked());
  if (lease.own_read_) MEMX_TRY(lease.own_read_->read_and_check());
  MEMX_TRY(check_deliveries(region, lease));
  return lease;
}

Status Lessor::repack(Region& region, PageRange pages) {
  const std::vector<uint64_t> failed = [&]() MEMX_UNLOCKED {
    Lock lock(mutex_);
    return supply_.repack(lock, region, pages, numa_.current_node());
  }();
  // Packing does not keep the cause, and a page that the pool merely refused is no error.
  std::array<std::byte, 1> first{};
  for (const uint64_t page : failed) MEMX_TRY(read(region, page * kPageSize, first, std::nullopt));
  return {};
}

void Lessor::expect(Region& region, std::span<const PageRange> matrices) {
  if (matrices.empty() || region.image() == nullptr) return;
  const Node node = numa_.current_node();
  Lock lock(mutex_);
  supply_.expect(lock, region, matrices, node);
}

Result<PageLease> Lessor::prepare(Lock& lock, Region& region, PageRange wanted,
                                  const Supply::Call* call) {
  Deliveries::Shared awaited;
  size_t deliveries_left = 0;
  const auto find = [&](const Frame& frame, size_t page) MEMX_LOCKED -> Deliveries::Shared {
    if (awaited && &awaited->frame == &frame && awaited->pages().has(page)) return awaited;
    if (deliveries_left == 0) return nullptr;
    --deliveries_left;
    Deliveries::Shared found = deliveries_.find(frame, page);
    return found && found->arrived ? found : nullptr;
  };

  for (std::optional<Time> denied_since;;) {
    const Frame* frame = region.frame_unless_blank(wanted.first / kPagesPerFrame);
    // Under a claim a page may be mapped, and written, before the frame's record says so.
    if (call != nullptr) {
      MEMX_ASSIGN(awaited, supply_.await(lock, *call));
      deliveries_left = supply_.most_in_a_lease() - (awaited ? 1 : 0);
    } else if (frame != nullptr) {
      FrameTable::wait_for_claim(lock, *frame);
    }
    PageLease lease(region.bytes().data(), wanted.first);
    lease.take_blobs(pool_.open(
        lease.list_pages(region, wanted, call != nullptr ? find : PageLease::FindDelivery()),
        {.sure_segments = kSureSegments,
         .segments_of_all = share_in_frames(budget_),
         .spilled_pages = kPagesPerFrame}));
    if (lease.pages_to_read().any()) lease.shorten(allotment_.refresh().in_heaps.window_pages);
    const PageMask to_read = lease.pages_to_read();
    if (to_read.none()) return lease;

    PageSources sources(pool_, *frame, to_read);
    const Need need{.buffer_size = sources.usual_buffer_size(), .want = Want::kReading};
    const Room room = reclaimer_.make_room(lock, need, Urgency::kDemand);
    MEMX_TRY(reclaimer_.wait_to_retry(lock, room, denied_since));
    if (room != Room::kEnough) continue;
    lease.own_read_ = std::make_unique<PageRead>(means_, std::move(sources), need.buffer_size);
    return lease;
  }
}

Status Lessor::check_deliveries(const Region& region, const PageLease& lease) {
  for (const Deliveries::Shared& delivery : lease.delivered_) {
    Status status = delivery->read.check();
    if (status.ok()) continue;
    // Read-ahead has most likely failed too, and the next call should try the file again.
    Lock lock(mutex_);
    deliveries_.drop_all(lock, &region);
    return status;
  }
  return {};
}

Status Lessor::read(Region& region, uint64_t offset, MutableBytes out,
                    std::optional<PageRange> matrix) {
  Workbench& bench = Workbench::of_this_thread();
  const auto copy_page = [&](const PageLease& leased, uint64_t page) -> Status {
    const uint64_t start = std::max(offset, page * kPageSize);
    const uint64_t end = std::min(offset + out.size(), (page + 1) * kPageSize);
    const MutableBytes part = out.subspan(start - offset, end - start);
    if (leased.form(page) == PageLease::Form::kResident) {
      std::memmove(part.data(), region.bytes().data() + start, part.size());
      return {};
    }
    MEMX_ASSIGN(const EncodedPage stored, leased.page(page, bench.scratch));
    const bool whole = part.size() == kPageSize;
    const PageOut plain(whole ? part.data() : bench.staging.data(), kPageSize);
    MEMX_TRY(bench.decoder.decode(stored, plain).in(region.name()));
    if (!whole) std::memcpy(part.data(), &plain[start % kPageSize], part.size());
    return {};
  };
  const PageRange pages = PageRange::covering(offset, out.size());
  for (uint64_t page = pages.first; page < pages.end();) {
    MEMX_ASSIGN(const PageLease leased, lease(region, pages.from(page), matrix));
    for (; page < leased.pages().end(); ++page) MEMX_TRY(copy_page(leased, page));
  }
  return {};
}

}  // namespace memx
