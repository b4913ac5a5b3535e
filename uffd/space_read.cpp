// Reading a space without making its pages resident.
#include <cstring>

#include "uffd/machinery.h"
#include "uffd/page_sources.h"
#include "uffd/space.h"

namespace memx {
namespace {

/// Some pages of one frame, as they were at one moment.
struct Snapshot {
  PageMask pages;
  PageMask present;
  std::optional<PageSources> sources;
  ReadBuffers::Buffer buffer;
};

/// Takes the first of `pages`, as many as the budget lets one reader have a buffer for.
Result<Snapshot> take_snapshot(Machinery& machinery, Region& region, uint64_t index,
                               PageMask pages) {
  Lock lock(machinery.mutex);
  Frame* frame = region.is_heap() ? region.find_frame(index) : &region.frame(index);
  if (frame == nullptr) return Snapshot{pages, {}, {}, {}};
  for (;;) {
    // Under a claim a page may be mapped, and written, before the frame's record says so.
    machinery.wait_for_claim(lock, *frame);
    PageSources sources(machinery.pool, *frame, pages - frame->present);
    // The visitor may fault, and that fault may need the pool's memory.
    if (const size_t segments = sources.segments_leased(); segments > 2) {
      pages = pages.first_run(std::max<size_t>(pages.count() / segments, 2));
      continue;
    }
    if (sources.on_disk().none()) return Snapshot{pages, frame->present, std::move(sources), {}};

    const size_t most = machinery.divide_budget(Clock::now()).window_pages;
    if (pages.count() > most) {
      pages = pages.first_run(most);
      continue;
    }
    const Need need{.frame_on = {}, .buffer_size = sources.usual_buffer_size()};
    const Room room = machinery.reclaimer.make_room(lock, need, Urgency::kDemand);
    if (room == Room::kNone) machinery.changed.wait_for(lock, Keeper::kRetryDelay);
    if (room != Room::kEnough) continue;
    MEMX_ASSIGN(ReadBuffers::Buffer buffer, machinery.buffers.take(need.buffer_size));
    return Snapshot{pages, frame->present, std::move(sources), std::move(buffer)};
  }
}

Status read_from_disk(Machinery& machinery, Snapshot& snapshot) {
  MEMX_TRY(snapshot.sources->locate(machinery.spill));
  const PageSources& sources = *snapshot.sources;
  if (sources.buffer_size() > snapshot.buffer.bytes().size()) {
    MEMX_ASSIGN(snapshot.buffer, machinery.buffers.take(sources.buffer_size()));
  }
  machinery.disk_read_bytes += sources.read_size();
  MEMX_TRY(machinery.io->run(IoEngine::Direction::kRead, sources.reads(snapshot.buffer.bytes())));
  return sources.check_reads();
}

}  // namespace

Status Space::visit(PageRange pages, const PageVisitor& visitor) const {
  while (pages.count > 0) {
    const uint64_t index = pages.first / kPagesPerFrame;
    MEMX_ASSIGN(Snapshot snapshot,
                take_snapshot(machinery_, *region_, index, PageMask::of(pages, index)));
    if (snapshot.sources && snapshot.sources->on_disk().any()) {
      MEMX_TRY(read_from_disk(machinery_, snapshot));
    }
    for (const size_t page : snapshot.pages) {
      std::optional<EncodedPage> stored;
      if (!snapshot.sources) {
        stored = EncodedPage{};
      } else if (!snapshot.present.has(page)) {
        MEMX_ASSIGN(stored, snapshot.sources->page(page, snapshot.buffer.bytes(),
                                                   Workbench::of_this_thread().scratch));
      }
      MEMX_TRY(visitor(index * kPagesPerFrame + page, stored));
    }
    pages = {pages.first + snapshot.pages.count(), pages.count - snapshot.pages.count()};
  }
  return {};
}

Status Space::read(uint64_t offset, MutableBytes out) const {
  Workbench& bench = Workbench::of_this_thread();
  const auto copy_page = [&](uint64_t page, std::optional<EncodedPage> stored) -> Status {
    const uint64_t start = std::max(offset, page * kPageSize);
    const uint64_t end = std::min(offset + out.size(), (page + 1) * kPageSize);
    const MutableBytes part = out.subspan(start - offset, end - start);
    if (!stored) {
      std::memmove(part.data(), data() + start, part.size());
      return {};
    }
    const bool whole = part.size() == kPageSize;
    const PageOut plain(whole ? part.data() : bench.staging.data(), kPageSize);
    MEMX_TRY(bench.decoder.decode(*stored, plain).in(region_->name()));
    if (!whole) std::memcpy(part.data(), &plain[start % kPageSize], part.size());
    return {};
  };
  return visit(PageRange::covering(offset, out.size()), std::ref(copy_page));
}

}  // namespace memx
