#include "core/commons/commons.h"

#include <algorithm>
#include <thread>

#include "core/commons/layout.h"
#include "core/commons/meeting.h"
#include "core/must_finish.h"

namespace memx {
namespace {

using namespace commons;
using namespace std::chrono_literals;
using sys::MemoryFile;

static_assert(sizeof(Commons::Label) <= kDiskBlock);
constexpr size_t kLabelHead = offsetof(Commons::Label, note_size);

uint64_t label_offset(uint64_t number) { return kLabelsOffset + number * kDiskBlock; }

}  // namespace

Result<EncodedPage> Commons::Chunk::read(size_t page, PageOut scratch) const {
  const Label::Page& entry = label.pages[page];
  MEMX_TRY(hold->file().read(label.offset + entry.offset, scratch.first(entry.size)));
  return EncodedPage{entry.codec, scratch.first(entry.size)};
}

Result<Commons::Member> Commons::seat_with(MemoryFile file) {
  MEMX_ASSIGN(const Seat seat, Seat::take(file));
  return Member{std::move(file), seat};
}

Result<std::shared_ptr<Commons>> Commons::join(uint64_t key, uint64_t frame_count) {
  MEMX_ASSIGN(MemoryFile file, meet(key));
  MEMX_ASSIGN(MemoryFile view, file.reopen(MemoryFile::Access::kRead));
  MEMX_ASSIGN(Member member, seat_with(std::move(file)));
  std::shared_ptr<Commons> joined(new Commons(std::move(member), std::move(view), frame_count));
  MEMX_TRY(joined->anchor_locks());
  return joined;
}

Commons::Commons(Member member, MemoryFile view, uint64_t frame_count)
    : member_(std::move(member)), view_(std::move(view)), frame_count_(frame_count) {}

Commons::~Commons() {
  const MustFinish must_finish;
  if (!is_outsider_) member_.seat.leave(member_.file);
}

// If the program closed the descriptor, the locks would end, and mapped pages could turn to zeros.
Status Commons::anchor_locks() {
  MEMX_ASSIGN(anchor_, member_.file.map(0, kDiskBlock));
  return sys::keep_from_children(anchor_.bytes());
}

// Whole frames have consecutive numbers, so that the kernel merges their locks.
uint64_t Commons::number_of(Form form, uint64_t first_page) const {
  const uint64_t row = static_cast<uint64_t>(form) * kPagesPerFrame + first_page % kPagesPerFrame;
  return row * frame_count_ + first_page / kPagesPerFrame;
}

Status Commons::read_label(uint64_t number, Label& label, size_t size) const {
  return view_.read(label_offset(number), std::as_writable_bytes(std::span(&label, 1)).first(size));
}

Status Commons::write_label(uint64_t number, const Label& label, size_t size) const {
  return member_.file.write(label_offset(number), std::as_bytes(std::span(&label, 1)).first(size));
}

std::unique_ptr<Commons::Chunk> Commons::find(Form form, uint64_t first_page) {
  const MustFinish must_finish;
  const uint64_t number = number_of(form, first_page);
  uint64_t page_count = 0;
  const Status peeked =
      view_.read(label_offset(number), std::as_writable_bytes(std::span(&page_count, 1)));
  return peeked.ok() && page_count > 0 && is_usable() && hold(number) ? open(number) : nullptr;
}

std::unique_ptr<Commons::Chunk> Commons::offer(Form form, uint64_t first_page,
                                               std::span<const EncodedPage> pages, Bytes note,
                                               const MemoryFile::Place& place) {
  if (!is_usable() || note.size() > sizeof(Label::note_bytes)) return nullptr;
  const MustFinish must_finish;
  const uint64_t number = number_of(form, first_page);
  // Workers that start together come to each chunk together. One that takes longer may be stopped.
  for (const auto end = std::chrono::steady_clock::now() + 100ms;;) {
    if (std::unique_ptr<Chunk> found = find(form, first_page)) return found;
    if (claim(number)) break;
    {
      const MutexLock lock(mutex_);
      if (std::chrono::steady_clock::now() > end) stuck_.insert(number);
      if (stuck_.contains(number)) return nullptr;
    }
    std::this_thread::sleep_for(100us);
  }
  const bool filled = fill(number, form, pages, note, place).ok();
  if (!filled) (void)clear(number);
  return end_claim(number, filled) ? open(number) : nullptr;
}

bool Commons::hold(uint64_t number) {
  const MutexLock lock(mutex_);
  if (const auto use = uses_.find(number); use != uses_.end()) {
    if (use->second.holds == 0) return false;
    ++use->second.holds;
    return true;
  }
  if (!member_.file.try_lock(MemoryFile::Lock::kShared, kFirstChunkLock + number)) return false;
  uses_[number].holds = 1;
  return true;
}

std::unique_ptr<Commons::Chunk> Commons::open(uint64_t number) {
  std::unique_ptr<Hold> hold(new Hold(shared_from_this(), number));
  auto chunk = std::make_unique<Chunk>();
  if (!read_label(number, chunk->label).ok() || chunk->label.page_count == 0) return nullptr;
  hold->offset_ = chunk->label.offset;
  hold->size_ = chunk->label.size;
  {
    const MutexLock lock(mutex_);
    held_ += hold->size_ - std::exchange(uses_.at(number).size, hold->size_);
  }
  chunk->hold = std::move(hold);
  return chunk;
}

void Commons::release(uint64_t number) {
  const MustFinish must_finish;
  {
    const MutexLock lock(mutex_);
    Use& use = uses_.at(number);
    if (--use.holds > 0) return;
    held_ -= use.size;
    uses_.erase(number);
    // Before the claim, or two that let go together would each leave it to the other.
    member_.file.unlock(kFirstChunkLock + number);
  }
  discard_if_unused(number);
}

bool Commons::claim(uint64_t number) {
  const MutexLock lock(mutex_);
  if (uses_.contains(number) ||
      !member_.file.try_lock(MemoryFile::Lock::kExclusive, kFirstChunkLock + number)) {
    return false;
  }
  uses_[number] = {};
  return true;
}

bool Commons::end_claim(uint64_t number, bool keep) {
  const MutexLock lock(mutex_);
  if (keep && member_.file.try_lock(MemoryFile::Lock::kShared, kFirstChunkLock + number)) {
    uses_.at(number).holds = 1;
    return true;
  }
  member_.file.unlock(kFirstChunkLock + number);
  uses_.erase(number);
  return false;
}

// The label names the room before that has anything, so that it can be freed after a death.
// All chunks lie in one file: a sealed memfd for each would take a descriptor and a mapping, and an
// encoded frame alone cannot fill a huge page, without which storing is several times slower.
Status Commons::fill(uint64_t number, Form form, std::span<const EncodedPage> pages, Bytes note,
                     const MemoryFile::Place& place) {
  static constexpr std::array<std::byte, Label::kAlignment> kPadding{};
  MEMX_TRY(clear(number));
  Label label{.note_size = note.size()};
  std::ranges::copy(note, label.note_bytes.begin());
  std::vector<Bytes> parts;
  for (size_t page = 0; page < pages.size(); ++page) {
    const Bytes bytes = pages[page].bytes;
    label.pages.at(page) = {static_cast<uint32_t>(label.size), static_cast<uint16_t>(bytes.size()),
                            pages[page].codec};
    // Even a page without bytes has a place of its own, as in the pool.
    const size_t room = round_up(std::max<size_t>(bytes.size(), 1), Label::kAlignment);
    parts.push_back(bytes);
    if (room > bytes.size()) parts.emplace_back(kPadding.data(), room - bytes.size());
    label.size += room;
  }
  label.size = round_up(label.size, sys::kernel_page_size());
  const auto take_room = [&](uint64_t offset) -> Status {
    label.offset = offset;
    MEMX_TRY(write_label(number, label));
    for (uint64_t page = round_up(offset, kFrameSize); page < offset + label.size;
         page += kFrameSize) {
      member_.file.make_huge(page, place);
    }
    return {};
  };
  if (form == Form::kPlain) {
    MEMX_TRY(take_room(kFramesOffset + number * kFrameSize));
  } else {
    // The next chunk begins in this one's last huge page, and must find it there.
    const MutexLock lock(seat_mutex_);
    MEMX_ASSIGN(const uint64_t offset, member_.seat.append(member_.file, label.size));
    MEMX_TRY(take_room(offset));
  }
  MEMX_TRY(member_.file.write(label.offset, parts));
  label.page_count = pages.size();
  return write_label(number, label, kLabelHead);
}

Status Commons::clear(uint64_t number) {
  Label label;
  MEMX_TRY(read_label(number, label, kLabelHead));
  if (label.size == 0) return {};
  // First, or a death halfway would leave a chunk of zeros to be found.
  label.page_count = 0;
  MEMX_TRY(write_label(number, label, kLabelHead));
  member_.file.free(label.offset, label.size);
  member_.file.free(label_offset(number), kDiskBlock);
  return {};
}

void Commons::discard_if_unused(uint64_t number) {
  if (!claim(number)) return;
  // A chunk that stays is still good, and the next to let go of it tries again.
  (void)clear(number);
  end_claim(number, false);
}

void Commons::tidy() {
  if (is_outsider_) return;
  const MutexLock lock(seat_mutex_);
  member_.seat.bury_dead(member_.file, [&] {
    for (std::optional<uint64_t> label = view_.next_data(kLabelsOffset);
         label && *label < kFramesOffset; label = view_.next_data(*label + kDiskBlock)) {
      discard_if_unused((*label - kLabelsOffset) / kDiskBlock);
    }
  });
  member_.seat.report(member_.file, held_);
}

uint64_t Commons::tail() const {
  const MutexLock lock(seat_mutex_);
  return is_outsider_ ? 0 : member_.seat.tail();
}

void Commons::free_tail() {
  const MutexLock lock(seat_mutex_);
  if (!is_outsider_) member_.seat.free_tail(member_.file);
}

Commons::Usage Commons::usage() {
  const uint64_t held = held_;
  const Result<MemoryFile::Facts> facts = view_.facts();
  if (is_outsider_ || !facts.ok()) return {};
  {
    const MutexLock lock(seat_mutex_);
    member_.seat.report(member_.file, held);
  }
  if (held == 0 || !has_company()) return {};
  const auto by_all = static_cast<double>(std::max(Seat::held_by_all(view_), held));
  const double own = static_cast<double>(facts->allocated) * static_cast<double>(held) / by_all;
  return {held, left_after(held, static_cast<uint64_t>(own))};
}

Result<Commons::Member> Commons::make_heir() {
  MEMX_ASSIGN(MemoryFile file, member_.file.reopen(MemoryFile::Access::kReadWrite));
  for (auto use = uses_.begin(); use != uses_.end();) {
    const uint64_t first = use->first;
    uint64_t count = 0;
    for (; use != uses_.end() && use->first == first + count; ++use) ++count;
    if (!file.try_lock(MemoryFile::Lock::kShared, kFirstChunkLock + first, count)) {
      return system_failure(errno, "cannot lock");
    }
  }
  return seat_with(std::move(file));
}

bool Commons::before_fork() {
  if (is_outsider_) return true;
  const MutexLock lock(mutex_);
  Result<Member> heir = make_heir();
  if (heir.ok()) heir_ = *std::move(heir);
  return heir_.has_value();
}

void Commons::after_fork_in_parent() { heir_.reset(); }

void Commons::after_fork_in_child() {
  anchor_.forget();
  is_outsider_ = !heir_;
  if (!heir_) return;
  member_ = *std::move(heir_);
  heir_.reset();
  // The descriptor has the locks in any case.
  (void)anchor_locks();
}

}  // namespace memx
