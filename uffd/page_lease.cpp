#include "uffd/page_lease.h"

#include "uffd/machinery.h"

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

Result<PageLease> PageLease::take(Machinery& machinery, Region& region, PageRange wanted) {
  MEMX_CHECK(wanted.count > 0);
  MEMX_ASSIGN(PageLease lease, prepare(machinery, region, within_reach(wanted, machinery.budget)));
  if (lease.on_disk_) MEMX_TRY(lease.fill_buffer(machinery));
  return lease;
}

Result<EncodedPage> PageLease::page(uint64_t page, PageOut scratch) const {
  const auto [form, position] = entry(page);
  if (form == Form::kResident) {
    return EncodedPage{Codec::kRaw, {space_ + page * kPageSize, kPageSize}};
  }
  if (form == Form::kInPool) return std::get<EncodedPage>(pooled_.place(position));
  if (form == Form::kBlank) return EncodedPage{};
  return on_disk_->page(page % kPagesPerFrame, buffer_.bytes(), scratch);
}

size_t PageLease::first_frame_count() const {
  return std::min(entries_.size(), kPagesPerFrame - first_ % kPagesPerFrame);
}

PageMask PageLease::pages_to_read() const {
  PageMask pages;
  for (size_t at = 0; at < first_frame_count(); ++at) {
    if (entries_[at].form == Form::kInBuffer) pages |= PageMask::only(first_ % kPagesPerFrame + at);
  }
  return pages;
}

void PageLease::shorten(size_t count) { entries_.resize(std::min(count, entries_.size())); }

// Only the first frame is waited for or read. The lease ends before any other that would need it.
std::vector<BlobId> PageLease::list_pages(const Region& region, PageRange wanted) {
  std::vector<BlobId> blobs;
  blobs.reserve(wanted.count);
  entries_.reserve(wanted.count);
  for (uint64_t index = first_ / kPagesPerFrame; entries_.size() < wanted.count; ++index) {
    const PageMask here = PageMask::of(wanted, index);
    const Frame* frame = region.find_frame(index);
    if (frame == nullptr && region.is_heap()) {
      entries_.insert(entries_.end(), here.count(), {Form::kBlank});
      continue;
    }
    if (frame == nullptr || frame->busy) break;
    const PageMask in_file = PageSources::only_in_file(*frame, here - frame->present);
    if (in_file.any() && !entries_.empty()) break;
    for (const size_t page : here) {
      if (frame->present.has(page)) {
        entries_.push_back({Form::kResident});
      } else if (frame->stored.has(page)) {
        entries_.push_back({Form::kInPool, static_cast<uint16_t>(blobs.size())});
        blobs.push_back((*frame->blobs)[page]);
      } else {
        entries_.push_back({in_file.has(page) ? Form::kInBuffer : Form::kBlank});
      }
    }
    if (in_file.any()) break;
  }
  return blobs;
}

// Only the pool knows which blobs have been spilled.
void PageLease::open_blobs(Machinery& machinery, std::span<const BlobId> blobs) {
  pooled_ = machinery.pool.open(blobs, {.sure_segments = kSureSegments,
                                        .segments_of_all = share_in_frames(machinery.budget),
                                        .spilled_pages = kPagesPerFrame});
  for (size_t at = 0; at < entries_.size(); ++at) {
    Entry& entry = entries_[at];
    if (entry.form != Form::kInPool) continue;
    if (entry.position >= pooled_.size()) return shorten(at);
    if (std::holds_alternative<EncodedPage>(pooled_.place(entry.position))) continue;
    if (at >= first_frame_count()) return shorten(at);
    entry.form = Form::kInBuffer;
  }
}

Result<PageLease> PageLease::prepare(Machinery& machinery, Region& region, PageRange wanted) {
  const uint64_t index = wanted.first / kPagesPerFrame;
  Lock lock(machinery.mutex);
  for (std::optional<Time> denied_since;;) {
    const Frame* frame = region.is_heap() ? region.find_frame(index) : &region.frame(index);
    // Under a claim a page may be mapped, and written, before the frame's record says so.
    if (frame != nullptr) machinery.wait_for_claim(lock, *frame);
    PageLease lease(region.bytes().data(), wanted.first);
    lease.open_blobs(machinery, lease.list_pages(region, wanted));
    if (lease.pages_to_read().any()) {
      lease.shorten(machinery.divide_budget(Clock::now()).window_pages);
    }
    const PageMask to_read = lease.pages_to_read();
    if (to_read.none()) return lease;

    lease.on_disk_.emplace(machinery.pool, *frame, to_read);
    const Need need{
        .frame_on = {}, .buffer_size = lease.on_disk_->usual_buffer_size(), .want = Want::kReading};
    const Room room = machinery.reclaimer.make_room(lock, need, Urgency::kDemand);
    if (room == Room::kNoneToSpare) MEMX_TRY(machinery.reclaimer.check_patience(denied_since));
    if (room == Room::kNone || room == Room::kNoneToSpare)
      machinery.changed.wait_for(lock, Keeper::kRetryDelay);
    if (room != Room::kEnough) continue;
    MEMX_ASSIGN(lease.buffer_, machinery.buffers.take(need.buffer_size));
    return lease;
  }
}

Status PageLease::fill_buffer(Machinery& machinery) {
  MEMX_TRY(on_disk_->locate(machinery.spill));
  if (on_disk_->buffer_size() > buffer_.bytes().size()) {
    MEMX_ASSIGN(buffer_, machinery.buffers.take(on_disk_->buffer_size()));
  }
  machinery.disk_read_bytes += on_disk_->read_size();
  MEMX_TRY(machinery.io->run(IoEngine::Direction::kRead, on_disk_->reads(buffer_.bytes())));
  return on_disk_->check_reads(buffer_.bytes());
}

}  // namespace memx
