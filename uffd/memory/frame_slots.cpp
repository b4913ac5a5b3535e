#include "uffd/memory/frame_slots.h"

#include "core/sys/mapping_limits.h"
#include "core/sys/remap.h"

namespace memx {

FrameSlots::FrameSlots(FaultBackend& backend, const Numa& numa, Budget& budget)
    : backend_(backend), numa_(numa), budget_(budget), stacks_(numa.node_count()) {}

void FrameSlots::secure_addresses(Node node) {
  constexpr size_t kEnoughToWork = 8;
  if (!sys::address_limit()) return;
  const MutexLock lock(mutex_);
  // With no room even now, the first space is refused, and that names the limit.
  (void)grow(node, kEnoughToWork);
}

Status FrameSlots::grow(Node node, uint64_t count) {
  // Slots take no more than they leave to buffers and to the application.
  if (const std::optional<sys::MappingLimit> limit = sys::tightest_limit()) {
    count = std::min(count, left_after(limit->room / kFrameSize, slot_count_) / 2);
    if (count == 0) return fail(ENOMEM, "{} leaves no room for more slots", limit->setting);
  }
  MEMX_ASSIGN(sys::Mapping arena, sys::Mapping::create(count * kFrameSize, kFrameSize));
  MEMX_TRY(backend_.stage(arena.bytes()));
  numa_.place(arena.bytes(), node);
  // So that giving a slot back, and with that freeing memory, never allocates.
  for (Stack& slots : stacks_[static_cast<size_t>(node)]) {
    slots.reserve(std::bit_ceil(arenas_.size() + 1) * kSlotsPerArena);
  }
  for (size_t i = 0; i < count; ++i) {
    stack(State::kEmpty, node).push_back(arena.data() + i * kFrameSize);
  }
  arenas_.push_back(std::move(arena));
  slot_count_ += count;
  return {};
}

// Spare pages count as the reserve, but a node cannot use those of another.
void FrameSlots::make_room_for_new_page() {
  if (budget_.used() + kFrameSize <= budget_.limit()) return;
  for (size_t number = 0; number < stacks_.size(); ++number) {
    const auto node = static_cast<Node>(number);
    Stack& spares = stack(State::kSpare, node);
    if (spares.empty()) continue;
    sys::discard({spares.back(), kFrameSize});
    stack(State::kEmpty, node).push_back(spares.back());
    spares.pop_back();
    --spare_count_;
    return budget_.refund(Budget::Use::kBuffers, kFrameSize);
  }
}

std::byte* FrameSlots::take(State state, Node node) {
  const MutexLock lock(mutex_);
  if (state == State::kSpare && stack(state, node).empty()) make_room_for_new_page();
  if (stack(state, node).empty()) state = State::kEmpty;
  Stack& slots = stack(state, node);
  if (slots.empty() && !grow(node, kSlotsPerArena).ok()) return nullptr;
  std::byte* slot = slots.back();
  slots.pop_back();
  if (state == State::kSpare) {
    --spare_count_;
    budget_.refund(Budget::Use::kBuffers, kFrameSize);
  }
  return slot;
}

void FrameSlots::give(std::byte* slot, State state, Node node) {
  const MutexLock lock(mutex_);
  if (shared_.erase(slot) > 0 && state == State::kSpare) {
    sys::discard({slot, kFrameSize});
    state = State::kEmpty;
  }
  stack(state, node).push_back(slot);
  if (state == State::kSpare) {
    ++spare_count_;
    budget_.charge(Budget::Use::kBuffers, kFrameSize);
  }
}

bool FrameSlots::has_spare(Node node) const {
  const MutexLock lock(mutex_);
  return !stacks_[static_cast<size_t>(node)][static_cast<size_t>(State::kSpare)].empty();
}

size_t FrameSlots::spare_count() const { return spare_count_; }

uint64_t FrameSlots::trim(size_t keep, Node favoured) {
  uint64_t freed = 0;
  const size_t nodes = numa_.node_count();
  for (size_t step = 1; step <= nodes && spare_count_ > keep; ++step) {
    const auto node = static_cast<Node>((static_cast<size_t>(favoured) + step) % nodes);
    const MutexLock lock(mutex_);
    for (Stack& spares = stack(State::kSpare, node); spare_count_ > keep && !spares.empty();) {
      std::byte* slot = spares.back();
      spares.pop_back();
      --spare_count_;
      {
        const MutexUnlock unlock(mutex_);
        sys::discard({slot, kFrameSize});
        budget_.refund(Budget::Use::kBuffers, kFrameSize);
      }
      freed += kFrameSize;
      stack(State::kEmpty, node).push_back(slot);
    }
  }
  return freed;
}

void FrameSlots::before_fork() {
  trim(0);
  const MutexLock lock(mutex_);
  for (const sys::Mapping& arena : arenas_) {
    for (size_t offset = 0; offset < arena.size(); offset += kFrameSize)
      shared_.insert(arena.data() + offset);
  }
  for (const auto& by_state : stacks_) {
    for (const Stack& unused : by_state) {
      for (std::byte* slot : unused) shared_.erase(slot);
    }
  }
}

void FrameSlots::unlock_arenas() {
  const MutexLock lock(mutex_);
  for (const sys::Mapping& arena : arenas_) sys::unlock(arena.bytes());
}

// Never refused for the budget's sake: a segment is taken in order to free a frame, and loads
// leave a reserve for it.
std::byte* FrameSlots::take_segment(Node node) {
  std::byte* segment = take(State::kSpare, node);
  out_of_segments_ = segment == nullptr;
  if (segment == nullptr) return nullptr;
  budget_.charge(Budget::Use::kPool, kFrameSize);
  // A page that a frame has left here is a mapping of its own, and a large pool has too many.
  if (backend_.crowded()) {
    const MutableBytes bytes(segment, kFrameSize);
    sys::map_afresh(bytes);
    sys::use_huge_pages(bytes, true);
    numa_.place(bytes, node);
    sys::protect(bytes, sys::Protection::kReadWrite);
  }
  return segment;
}

void FrameSlots::return_segment(std::byte* segment, Node node) {
  budget_.refund(Budget::Use::kPool, kFrameSize);
  give(segment, State::kSpare, node);
  out_of_segments_ = false;
}

}  // namespace memx
