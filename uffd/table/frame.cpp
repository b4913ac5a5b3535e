#include "uffd/table/frame.h"

#include "uffd/table/region.h"

namespace memx {
namespace {

template <class T>
PerPage<T>& opened(std::unique_ptr<PerPage<T>>& table) {
  if (!table) table = std::make_unique<PerPage<T>>();
  return *table;
}

template <class T>
uint64_t size_of(const std::unique_ptr<T>& table) {
  return table ? sizeof(T) : 0;
}

/// The pages whose entry is not the default.
template <class T>
PageMask entries_in(const std::unique_ptr<PerPage<T>>& table) {
  PageMask pages;
  for (const size_t page : table ? PageMask::all() : PageMask()) {
    if ((*table)[page] != T{}) pages |= PageMask::only(page);
  }
  return pages;
}

}  // namespace

std::vector<BlobId> Frame::blobs(PageMask pages) const {
  std::vector<BlobId> ids;
  ids.reserve(pages.count());
  for (const size_t page : pages) ids.push_back(blob(page));
  return ids;
}

void Frame::begin_claim(Time now) {
  MEMX_CHECK(!busy_);
  if (mapped()) mapped_until_ = now;
  busy_ = true;
}

void Frame::end_claim() {
  MEMX_CHECK(busy_);
  busy_ = false;
  if (pages_.present.any() && !parked()) had_small_pages_ = !huge_;
}

void Frame::begin_load(Node node, bool ahead) {
  MEMX_CHECK(busy_ && !parked());
  if (pages_.present.none()) node_ = node;
  ahead_ = ahead;
}

void Frame::plan_to_park() {
  MEMX_CHECK(busy_ && pages_.present.none());
  to_park_ = true;
}

void Frame::end_load(const Arrival& arrival) {
  MEMX_CHECK(busy_ && (arrival.loaded & pages_.present).none());
  pages_.present |= arrival.loaded;
  pages_.stamped |= arrival.stamped;
  pages_.slept -= arrival.loaded;
  pages_.suspect = (pages_.suspect - arrival.loaded) | arrival.failed;
  pages_.poisoned |= arrival.poisoned;
  parked_in_ = arrival.parked_in;
  to_park_ = false;
  huge_ = arrival.huge;
  loaded_at_ = arrival.time;
}

void Frame::part_from_file(PageMask pages) {
  MEMX_CHECK(busy_ && (pages & pages_.stored).none());
  pages_.in_file -= pages;
}

void Frame::end_eviction(const Departure& departure) {
  const PageMask gone = departure.gone;
  MEMX_CHECK(busy_ && !loan_ && (gone & has_copy() & evictable()) == gone);
  for (PageMask* mask :
       {&pages_.present, &pages_.shared, &pages_.prefetched, &pages_.stubborn, &pages_.watched}) {
    *mask -= gone;
  }
  pages_.stamped -= gone | departure.staying;
  pages_.stubborn |= departure.staying;
  if (departure.watched) pages_.watched |= departure.staying;
  parked_in_ = nullptr;
  huge_ = departure.huge;
  ahead_ = false;
}

void Frame::park(std::byte* slot) {
  MEMX_CHECK(busy_ && mapped());
  parked_in_ = slot;
}

void Frame::unpark(bool huge) {
  MEMX_CHECK(busy_ && parked());
  parked_in_ = nullptr;
  loan_waits_ = false;
  huge_ = huge;
}

void Frame::begin_loan(std::unique_ptr<const Commons::Hold> chunk, bool parked) {
  MEMX_CHECK(busy_ && mapped() && !loan_ && was_lent_);
  loan_ = std::move(chunk);
  loan_waits_ = parked;
  wants_copy_ = false;
  pages_.stamped = pages_.shared = {};
}

std::unique_ptr<const Commons::Hold> Frame::end_loan(bool stay, bool huge) {
  MEMX_CHECK(busy_ && loan_);
  pages_.shared = {};
  if (!stay) pages_.present = pages_.prefetched = {};
  ahead_ = ahead_ && stay;
  loan_waits_ = false;
  huge_ = huge;
  had_small_pages_ = !huge;
  return std::move(loan_);
}

void Frame::watch(PageMask pages) {
  MEMX_CHECK(busy_);
  pages_.watched |= pages;
}

void Frame::unwatch() {
  MEMX_CHECK(busy_);
  pages_.watched = pages_.stubborn = {};
}

PerPage<uint64_t>& Frame::open_stamps() {
  MEMX_CHECK(busy_);
  return opened(stamps_);
}

void Frame::stamp(PageMask pages) {
  MEMX_CHECK(busy_ && stamps_);
  pages_.stamped |= pages;
}

void Frame::unstamp(PageMask pages) {
  MEMX_CHECK(busy_ && (pages & has_copy()).none());
  pages_.stamped -= pages;
}

void Frame::erase(PageMask pages) {
  MEMX_CHECK(busy_ && (pages & pages_.stored).none());
  if ((pages & pages_.present).any()) {
    parked_in_ = nullptr;
    huge_ = ahead_ = false;
  }
  const PageMask held = pages & pages_.held;
  for (const size_t page : held) (*hold_counts_)[page] = 0;
  for (PageMask* mask : {&pages_.present, &pages_.stamped, &pages_.locked, &pages_.held,
                         &pages_.poisoned, &pages_.suspect, &pages_.watched, &pages_.stubborn,
                         &pages_.prefetched, &pages_.sealing, &pages_.slept, &pages_.shared}) {
    *mask -= pages;
  }
  if (region.image() != nullptr) pages_.in_file |= pages;
}

void Frame::set_passing(bool passing) {
  MEMX_CHECK(!busy_ && pages_.present.none());
  passing_ = passing;
}

void Frame::pin(PageMask pages) {
  MEMX_CHECK(!busy_);
  pages_.prefetched |= pages - pages_.pinned;
  pages_.pinned |= pages;
  pages_.sealing -= pages;
}

void Frame::hold(PageMask pages) {
  MEMX_CHECK(!busy_);
  for (const size_t page : pages) ++opened(hold_counts_)[page];
  pages_.held |= pages;
}

void Frame::split_huge_page() {
  MEMX_CHECK(!busy_);
  huge_ = false;
  had_small_pages_ = true;
}

void Frame::mark_slept(PageMask pages) {
  MEMX_CHECK(!busy_);
  pages_.slept |= pages;
}

void Frame::share_with_child() {
  MEMX_CHECK(!busy_);
  pages_.shared = pages_.present;
}

PageMask Frame::forget_poison() {
  MEMX_CHECK(!busy_);
  return std::exchange(pages_.poisoned, {});
}

PageMask Frame::release_holds(PageMask pages) {
  PageMask ended;
  pages &= pages_.held;
  for (const size_t page : pages) {
    if (--(*hold_counts_)[page] == 0) ended |= PageMask::only(page);
  }
  pages_.held -= ended;
  pages_.locked -= ended;
  return ended;
}

void Frame::mark_prefetched(PageMask pages, Time until) {
  pages_.prefetched |= pages & pages_.present;
  prefetched_until_ = until;
}

size_t Frame::mark_accessed(PageMask pages) {
  pages &= pages_.prefetched;
  pages_.prefetched -= pages;
  return pages.count();
}

void Frame::attach_blobs(PageMask pages, std::span<const Pool::Stored> blobs) {
  MEMX_CHECK((pages & pages_.stored).none() && blobs.size() == pages.count());
  PerPage<BlobId>& ids = opened(blobs_);
  auto blob = blobs.begin();
  for (const size_t page : pages) ids[page] = (blob++)->id;
  pages_.stored |= pages;
}

std::vector<BlobId> Frame::detach_blobs(PageMask pages) {
  MEMX_CHECK((pages - pages_.stored).none());
  std::vector<BlobId> ids = blobs(pages);
  for (const size_t page : pages) (*blobs_)[page] = BlobId::kNone;
  pages_.stored -= pages;
  return ids;
}

uint64_t Frame::trim_tables() {
  if (pages_.stored.none()) blobs_.reset();
  if (pages_.stamped.none() && !busy_) stamps_.reset();
  if (pages_.held.none()) hold_counts_.reset();
  return size_of(blobs_) + size_of(stamps_) + size_of(hold_counts_);
}

void Frame::audit() const {
  MEMX_CHECK(((stamped() | watched() | stubborn() | shared()) - present()).none());
  MEMX_CHECK((present() & (poisoned() | suspect())).none());
  MEMX_CHECK(present().full() || (!parked() && !huge_));
  MEMX_CHECK(!to_park_ || busy_);
  MEMX_CHECK((locked() - held()).none());
  MEMX_CHECK(entries_in(blobs_) == stored() && entries_in(hold_counts_) == held());
  MEMX_CHECK(stamped().none() || stamps_);
  MEMX_CHECK(in_file().none() || region.image() != nullptr);
  MEMX_CHECK(loan_ ? present().full() && !huge_ && parked_in_ == nullptr : !loan_waits_);
  if (region.writable() && !loan_) {
    MEMX_CHECK(((present() & has_copy()) - stamped()).none());
  } else {
    MEMX_CHECK(in_file().full() && (!loan_ || stamped().none()));
  }
}

}  // namespace memx
