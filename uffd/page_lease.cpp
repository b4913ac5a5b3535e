#include "uffd/page_lease.h"

#include "uffd/table/region.h"

namespace memx {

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
    if (frame == nullptr && region.image() == nullptr) {
      entries_.insert(entries_.end(), here.count(), {Form::kBlank});
      continue;
    }
    if (frame == nullptr || frame->busy()) break;
    const PageMask in_file = PageSources::only_in_file(*frame, here - frame->present());
    if (in_file.any() && !entries_.empty()) break;
    for (const size_t page : here) {
      if (frame->present().has(page)) {
        entries_.push_back({Form::kResident});
      } else if (frame->stored().has(page)) {
        entries_.push_back({Form::kInPool, static_cast<uint16_t>(blobs.size())});
        blobs.push_back(frame->blob(page));
      } else {
        entries_.push_back({in_file.has(page) ? Form::kInBuffer : Form::kBlank});
      }
    }
    if (in_file.any()) break;
  }
  return blobs;
}

// Only the pool knows which blobs have been spilled.
void PageLease::take_blobs(Pool::Lease pooled) {
  pooled_ = std::move(pooled);
  for (size_t at = 0; at < entries_.size(); ++at) {
    Entry& entry = entries_[at];
    if (entry.form != Form::kInPool) continue;
    if (entry.position >= pooled_.size()) return shorten(at);
    if (std::holds_alternative<EncodedPage>(pooled_.place(entry.position))) continue;
    if (at >= first_frame_count()) return shorten(at);
    entry.form = Form::kInBuffer;
  }
}

}  // namespace memx
