#include "uffd/transfer/page_sources.h"

#include <algorithm>

#include "capsule/view/file_view.h"
#include "uffd/table/region.h"
#include "uffd/transfer/workbench.h"

namespace memx {

PageSources::PageSources(Pool& pool, const Frame& frame, PageMask pages)
    : image_(frame.region.image()),
      shared_(frame.region.shared.get()),
      first_page_(frame.first_page()),
      leased_(pages & frame.stored()),
      from_file_(only_in_file(frame, pages)) {
  lease_ = pool.open(frame.blobs(leased_));
  size_t position = 0;
  for (const size_t page : leased_) {
    if (std::holds_alternative<Pool::OnDisk>(lease_.place(position++))) {
      spilled_ |= PageMask::only(page);
    }
  }
  on_disk_ = from_file_ | spilled_;
}

PageMask PageSources::only_in_file(const Frame& frame, PageMask pages) {
  const Image* image = frame.region.image();
  if (image == nullptr) return {};
  // The last frame reaches past the image, and is zeros there.
  return (pages & frame.in_file() & PageMask::of({0, image->page_count()}, frame.index)) -
         frame.stored();
}

size_t PageSources::usual_buffer_size() const {
  return on_disk().none() ? 0 : on_disk().bytes() + 2 * kDiskBlock;
}

size_t PageSources::spill_overflow_size() const {
  if (spilled_.none()) return 0;
  uint64_t most = from_file_.bytes();
  uint64_t next = 0;
  for (const size_t page : spilled_) {
    const auto& spilled = std::get<Pool::OnDisk>(place(page));
    // A page that follows closely is read with the one before it.
    const bool follows = next > 0 && spilled.offset >= next && spilled.offset - next < kDiskBlock;
    most += spilled.size + (follows ? spilled.offset - next : 2 * kDiskBlock);
    next = spilled.offset + spilled.size;
  }
  return most > kFrameSize ? most - kFrameSize + 2 * kPageSize : 0;
}

PageRange PageSources::file_range(PageMask run) const {
  return {first_page_ + run.first(), run.count()};
}

const Pool::Place& PageSources::place(size_t page) const {
  return lease_.place((leased_ & PageMask::between(0, page)).count());
}

void PageSources::look_in_commons() {
  if (shared_ == nullptr || from_file_.none()) return;
  PageRange pages{first_page_ + from_file_.first(), 0};
  for (const size_t page : from_file_) pages.count = first_page_ + page + 1 - pages.first;
  std::tie(chunk_, first_in_chunk_) = shared_->find_around(pages);
  if (chunk_) from_commons_ = std::exchange(from_file_, {});
}

void PageSources::fetch_index(IndexFetch& fetch) const {
  if (from_file_.any()) image_->fetch_index({first_page_, kPagesPerFrame}, fetch);
}

void PageSources::fetch_index_ahead(IndexFetch& fetch) const {
  // Half of what one read of the index covers.
  constexpr uint64_t kDistance = 32 * kPagesPerFrame;
  const uint64_t page = first_page_ + kDistance;
  if (from_file_.any() && page < image_->page_count()) image_->fetch_index({page, 1}, fetch);
}

Status PageSources::locate(const Spill& spill, MutableBytes slot) {
  std::vector<Piece> pieces;
  pieces.reserve(on_disk().count());
  for (PageMask rest = from_file_ | spilled_; rest.any();) {
    const size_t page = rest.first();
    if (spilled_.has(page)) {
      pieces.push_back(spill.piece(std::get<Pool::OnDisk>(place(page)), first_page_ + page));
      rest -= PageMask::only(page);
    } else {
      const PageMask run = (rest & from_file_).first_run();
      MEMX_TRY(image_->locate(file_range(run), pieces));
      rest -= run;
    }
  }
  located_at_ = Image::Time::clock::now();
  slot_ = slot;
  first_in_buffer_ = slot.empty() ? first_page_ : first_page_ + kPagesPerFrame;
  for (;;) {
    const auto split = std::ranges::lower_bound(pieces, first_in_buffer_, {}, &Piece::page);
    in_slot_ = PageBatch({pieces.begin(), split});
    if (in_slot_.buffer_size() <= slot.size()) {
      in_buffer_ = PageBatch({split, pieces.end()});
      return {};
    }
    const uint64_t too_many = divide_up(in_slot_.buffer_size() - slot.size(), kPageSize);
    first_in_buffer_ -= std::min(too_many, first_in_buffer_ - first_page_);
  }
}

std::vector<Transfer> PageSources::reads(MutableBytes buffer) const {
  std::vector<Transfer> transfers = in_slot_.reads(slot_);
  std::ranges::copy(in_buffer_.reads(buffer), std::back_inserter(transfers));
  return transfers;
}

Status PageSources::check_reads(MutableBytes buffer) const {
  return from_file_.any() ? image_->check_reads(reads(buffer), located_at_) : Status();
}

Result<EncodedPage> PageSources::page(size_t page, Bytes buffer, PageOut scratch) const {
  // A copy, since mapping the chunk would take memory that the budget does not count.
  if (from_commons_.has(page)) return chunk_->read(first_page_ + page - first_in_chunk_, scratch);
  if (const uint64_t number = first_page_ + page; on_disk().has(page)) {
    const auto* view = dynamic_cast<const FileView*>(image_);
    if (view != nullptr && view->is_spliced() && from_file_.has(page)) {
      // The transfers only say where the bytes lie; nothing is written through them.
      const auto filled = reads({const_cast<std::byte*>(buffer.data()), buffer.size()});
      MEMX_TRY(view->splice(number, filled, Workbench::of_this_thread().splicer, scratch));
      return EncodedPage{Codec::kRaw, scratch};
    }
    return number < first_in_buffer_ ? in_slot_.page(number, slot_, scratch)
                                     : in_buffer_.page(number, buffer, scratch);
  }
  return leased_.has(page) ? std::get<EncodedPage>(place(page)) : EncodedPage{};
}

}  // namespace memx
