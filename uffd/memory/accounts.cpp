#include "uffd/memory/accounts.h"

namespace memx {
namespace {

/// Brings a sum up to date, of which `counted` is one frame's part.
void recount(uint64_t& sum, uint64_t& counted, uint64_t now) {
  sum += now - std::exchange(counted, now);
}

bool is_dormant(const Frame& frame) MEMX_LOCKED { return frame.cached().any() && !frame.pooled(); }

}  // namespace

uint64_t& Accounts::sum_for(QueueBytes& bytes, const Frame& frame) {
  return bytes[static_cast<size_t>(frame.filing.queue_)]
              [static_cast<size_t>(frame.region.kind().side())];
}

FrameQueue Accounts::queue_for(const Frame& frame) {
  if (frame.present().none()) return FrameQueue::kNone;
  return frame.region.kind().queue_for(frame).value_or(frame.ahead() ? FrameQueue::kAhead
                                                                     : FrameQueue::kPassing);
}

void Accounts::refile(Frame& frame) {
  Region& region = frame.region;
  Filing& filing = frame.filing;
  budget_.recharge(Budget::Use::kBookkeeping, filing.table_bytes_, frame.trim_tables());
  recharge(region);

  recount(held_bytes_, filing.held_bytes_, frame.held().bytes());
  recount(region.counters.stored_pages, filing.stored_pages_,
          (frame.stored() - frame.present()).count());
  region.counters.resident_pages += frame.present().count() - filing.resident_bytes_ / kPageSize;
  region.kept_frames -= std::exchange(filing.kept_, frame.kept()) ? 1 : 0;
  region.kept_frames += frame.kept() ? 1 : 0;

  sum_for(bytes_, frame) -= filing.resident_bytes_;
  budget_.recharge(Budget::Use::kResident, filing.resident_bytes_, frame.present().bytes());
  move_to(frame, queue_for(frame));
  sum_for(bytes_, frame) += filing.resident_bytes_;

  if (is_dormant(frame) == filing.among_dormant_.has_value()) return;
  if (filing.among_dormant_) {
    dormant_.erase(*std::exchange(filing.among_dormant_, std::nullopt));
  } else {
    filing.among_dormant_ = dormant_.insert(dormant_.end(), &frame);
  }
}

void Accounts::move_to(Frame& frame, FrameQueue target) {
  Filing& filing = frame.filing;
  const FrameQueue before = std::exchange(filing.queue_, target);
  if (before == target) return;
  if (before != FrameQueue::kNone) queues_[static_cast<size_t>(before)].erase(filing.position_);
  if (target == FrameQueue::kNone) return;
  // A frame that has lost its place among the kept is the ring's first to go.
  const bool demoted = before == FrameQueue::kKept && target == FrameQueue::kPassing;
  std::list<Frame*>& frames = queues_[static_cast<size_t>(target)];
  filing.position_ = frames.insert(demoted ? frames.begin() : frames.end(), &frame);
}

void Accounts::attach_blobs(Frame& frame, PageMask pages, std::span<const Pool::Stored> blobs) {
  MEMX_CHECK(blobs.size() == pages.count());
  if (pages.none()) return;
  frame.attach_blobs(pages, blobs);
  const PageMask cached = pages & frame.in_file();
  cached_pages_ += cached.count();
  auto blob = blobs.begin();
  for (const size_t page : cached.any() ? pages : PageMask()) {
    if (cached.has(page)) cached_bytes_ += blob->size;
    ++blob;
  }
  if (cached_pages_ >= 4 * kPagesPerFrame) {
    pooled_frame_size_ = cached_bytes_ * kPagesPerFrame / cached_pages_;
  }
}

void Accounts::drop_blobs(Frame& frame, PageMask pages) {
  pages &= frame.stored();
  if (pages.none()) return;
  const PageMask cached = pages & frame.in_file();
  cached_pages_ -= cached.count();
  cached_bytes_ -= pool_.release(frame.detach_blobs(cached));
  pool_.release(frame.detach_blobs(pages - cached));
}

void Accounts::freshen(Frame& frame) {
  Filing& filing = frame.filing;
  filing.load_number_ = loads_;
  filing.doubts_ = doubts_;
  if (filing.queue_ == FrameQueue::kNone) return;
  std::list<Frame*>& frames = queues_[static_cast<size_t>(filing.queue_)];
  frames.splice(frames.end(), frames, filing.position_);
}

void Accounts::audit_filing(Frame& frame) const {
  const Filing& filing = frame.filing;
  MEMX_CHECK(filing.queue_ == FrameQueue::kNone || *filing.position_ == &frame);
  MEMX_CHECK(!filing.among_dormant_ || **filing.among_dormant_ == &frame);
  MEMX_CHECK(filing.held_bytes_ == frame.held().bytes() && filing.kept_ == frame.kept());
  if (frame.busy()) return;
  MEMX_CHECK(filing.queue_ == queue_for(frame));
  MEMX_CHECK(filing.resident_bytes_ == frame.present().bytes());
  MEMX_CHECK(filing.stored_pages_ == (frame.stored() - frame.present()).count());
  MEMX_CHECK(filing.among_dormant_.has_value() == is_dormant(frame));
}

void Accounts::audit(const FrameTable& table) const {
  QueueBytes bytes{};
  std::array<size_t, kQueues> lengths{};
  uint64_t resident = 0, held = 0, cached_bytes = 0, cached_pages = 0, dormant = 0;
  uint64_t bookkeeping = charged_pool_tables_;
  for (const auto& [start, region] : table.regions()) {
    uint64_t resident_here = 0, stored_pages = 0, kept = 0;
    region->for_each_frame(region->all_pages(), [&](Frame& frame, PageMask) MEMX_LOCKED {
      audit_filing(frame);
      const Filing& filing = frame.filing;
      sum_for(bytes, frame) += filing.resident_bytes_;
      ++lengths[static_cast<size_t>(filing.queue_)];
      resident_here += filing.resident_bytes_;
      stored_pages += filing.stored_pages_;
      kept += frame.kept() ? 1 : 0;
      held += frame.held().bytes();
      bookkeeping += filing.table_bytes_;
      dormant += filing.among_dormant_ ? 1 : 0;
      cached_pages += frame.cached().count();
      for (const Pool::Info& page : pool_.describe(frame.blobs(frame.cached()))) {
        cached_bytes += page.size;
      }
    });
    MEMX_CHECK(region->counters.resident_pages * kPageSize == resident_here);
    MEMX_CHECK(region->counters.stored_pages == stored_pages && region->kept_frames == kept);
    resident += resident_here;
    bookkeeping += region->charged;
  }
  for (size_t name = 0; name + 1 < kQueues; ++name) {
    MEMX_CHECK(queues_[name].size() == lengths[name]);
  }
  MEMX_CHECK(bytes == bytes_ && held == held_bytes_ && dormant == dormant_.size());
  MEMX_CHECK(cached_bytes == cached_bytes_ && cached_pages == cached_pages_);
  MEMX_CHECK(budget_.used(Budget::Use::kBookkeeping) == bookkeeping);
  const uint64_t charged = budget_.used(Budget::Use::kResident);
  // A load has at most a frame to read into and one to decode into.
  MEMX_CHECK(charged >= resident && charged - resident <= table.claims() * 2 * kFrameSize);
}

}  // namespace memx
