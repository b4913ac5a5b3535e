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
  const PageRead& read = position == kOwnRead ? *own_read_ : delivered_[position]->read;
  return read.page(page % kPagesPerFrame, scratch);
}

size_t PageLease::first_frame_count() const {
  return std::min(entries_.size(), kPagesPerFrame - first_ % kPagesPerFrame);
}

PageMask PageLease::pages_to_read() const {
  PageMask pages;
  for (size_t at = 0; at < first_frame_count(); ++at) {
    if (entries_[at].position == kOwnRead) pages |= PageMask::only(first_ % kPagesPerFrame + at);
  }
  return pages;
}

void PageLease::shorten(size_t count) { entries_.resize(std::min(count, entries_.size())); }

bool PageLease::list_from_file(const Frame& frame, size_t page, const FindDelivery& find) {
  if (!find) {
    entries_.push_back({Form::kInBuffer, kOwnRead});
    return true;
  }
  if (delivered_.empty() || &delivered_.back()->frame != &frame ||
      !delivered_.back()->pages().has(page)) {
    Deliveries::Shared found = find(frame, page);
    if (!found) return false;
    delivered_.push_back(std::move(found));
  }
  entries_.push_back({Form::kInBuffer, static_cast<uint16_t>(delivered_.size() - 1)});
  return true;
}

// Only the first frame is waited for or read. The lease ends before any other that would need it.
std::vector<BlobId> PageLease::list_pages(const Region& region, PageRange wanted,
                                          const FindDelivery& find) {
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
    // A touch of a parked frame would set off the read-ahead of pointers.
    if (frame == nullptr || frame->busy() || (find && frame->parked())) break;
    const PageMask in_file = PageSources::only_in_file(*frame, here - frame->present());
    // Threads share a lease's rows equally, and a page in a buffer takes several times as long.
    if (!entries_.empty() && in_file.any() != (find && !delivered_.empty())) break;
    for (const size_t page : here) {
      if (frame->present().has(page)) {
        entries_.push_back({Form::kResident});
      } else if (frame->stored().has(page)) {
        entries_.push_back({Form::kInPool, static_cast<uint16_t>(blobs.size())});
        blobs.push_back(frame->blob(page));
      } else if (!in_file.has(page)) {
        entries_.push_back({Form::kBlank});
      } else if (!list_from_file(*frame, page, find)) {
        return blobs;
      }
    }
    if (in_file.any() && !find) break;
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
    entry = {Form::kInBuffer, kOwnRead};
  }
}

}  // namespace memx
