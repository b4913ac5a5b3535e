#include "gpu/staging.h"

#include <algorithm>
#include <cstring>

namespace memx::gpu {

/// Not thread-safe.
class Staging::Ring {
 public:
  static Result<std::unique_ptr<Ring>> create(const Context& context, const HostBudget& budget,
                                              size_t slot_size) {
    MEMX_ASSIGN(PinnedBuffer buffer,
                PinnedBuffer::allocate(context, budget, kSlotsPerRing * slot_size));
    std::unique_ptr<Ring> ring(new Ring(context, std::move(buffer)));
    for (size_t i = 0; i < kSlotsPerRing; ++i) {
      MEMX_ASSIGN(Event event, Event::create(context));
      ring->slots_.push_back({std::move(event)});
    }
    return ring;
  }

  ~Ring() {
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      // Nobody else can try again.
      if (!wait(slot).ok()) warn_if_failed(wait(slot).status());
    }
  }

  size_t slot_size() const { return buffer_.size() / kSlotsPerRing; }

  template <class Span>
  Span piece(Span whole, uint64_t index) const {
    const Span rest = whole.subspan(index * slot_size());
    return rest.first(std::min(rest.size(), slot_size()));
  }

  /// Slots are numbered without end, and wrap around. Returns the first of `count` in a row.
  uint64_t take(uint64_t count) { return std::exchange(next_, next_ + count); }

  /// The slot's bytes, once its last copy has run.
  Result<std::byte*> wait(uint64_t number) {
    Slot& slot = slots_[number % kSlotsPerRing];
    if (slot.state == State::kRecorded) MEMX_TRY(slot.copied.synchronize());
    if (slot.state == State::kUnrecorded) MEMX_TRY(context_.synchronize());
    slot.state = State::kIdle;
    return buffer_.data() + number % kSlotsPerRing * slot_size();
  }

  /// A copy to or from the slot has just been queued.
  Status queued(uint64_t number, cu::Stream stream) {
    Slot& slot = slots_[number % kSlotsPerRing];
    slot.state = State::kUnrecorded;
    MEMX_TRY(slot.copied.record(stream));
    slot.state = State::kRecorded;
    return {};
  }

 private:
  enum class State { kIdle, kRecorded, kUnrecorded };
  struct Slot {
    Event copied;
    State state = State::kIdle;
  };

  Ring(const Context& context, PinnedBuffer buffer)
      : context_(context), buffer_(std::move(buffer)) {}

  const Context& context_;
  const PinnedBuffer buffer_;
  std::vector<Slot> slots_;
  uint64_t next_ = 0;
};

Staging::Staging(const Context& context, const HostBudget& budget)
    : context_(context), budget_(budget) {
  idle_.reserve(kMostRings);  // so that giving back cannot throw
}

Staging::~Staging() = default;

Status Staging::upload(cu::Address to, Bytes from, cu::Stream stream) {
  MEMX_ASSIGN(const auto entered, context_.enter());
  MEMX_ASSIGN(const Lease ring, lease());
  const uint64_t count = divide_up(from.size(), ring->slot_size());
  const uint64_t first = ring->take(count);
  for (uint64_t i = 0; i < count; ++i) {
    const Bytes part = ring->piece(from, i);
    MEMX_ASSIGN(std::byte* const slot, ring->wait(first + i));
    std::memcpy(slot, part.data(), part.size());
    MEMX_TRY(driver().memcpy_htod_async(to + i * ring->slot_size(), slot, part.size(), stream));
    MEMX_TRY(ring->queued(first + i, stream));
  }
  return {};
}

Status Staging::download(MutableBytes to, cu::Address from, cu::Stream stream) {
  MEMX_ASSIGN(const auto entered, context_.enter());
  MEMX_ASSIGN(const Lease ring, lease());
  const uint64_t count = divide_up(to.size(), ring->slot_size());
  const uint64_t first = ring->take(count);
  for (uint64_t done = 0, queued = 0; done < count; ++done) {
    for (; queued < std::min(count, done + kSlotsPerRing); ++queued) {
      MEMX_ASSIGN(std::byte* const slot, ring->wait(first + queued));
      MEMX_TRY(driver().memcpy_dtoh_async(slot, from + queued * ring->slot_size(),
                                          ring->piece(to, queued).size(), stream));
      MEMX_TRY(ring->queued(first + queued, stream));
    }
    const MutableBytes part = ring->piece(to, done);
    MEMX_ASSIGN(const std::byte* const slot, ring->wait(first + done));
    std::memcpy(part.data(), slot, part.size());
  }
  return {};
}

void Staging::trim() {
  if (in_forked_child()) return;
  std::vector<std::unique_ptr<Ring>> rings;
  rings.reserve(kMostRings);
  // The rings wait for their copies, which they do after the lock has gone.
  const std::lock_guard lock(mutex_);
  rings.swap(idle_);
}

Result<Staging::Lease> Staging::lease() {
  std::unique_lock lock(mutex_);
  while (idle_.empty()) {
    if (leased_ < kMostRings) {
      // Under the lock, which is rare and touches no memory of the caller's.
      Result<std::unique_ptr<Ring>> made = Ring::create(context_, budget_, kSlotSize);
      if (made.status().code() == ENOMEM && leased_ == 0) {
        made = Ring::create(context_, budget_, kSmallSlotSize);
      }
      if (made.ok()) {
        idle_.push_back(*std::move(made));
        break;
      }
      // With no memory for another ring, calls take turns.
      if (made.status().code() != ENOMEM || leased_ == 0) return made.status().in("stage a copy");
    }
    returned_.wait(lock);
  }
  Lease ring(idle_.back().release(), {this});
  idle_.pop_back();
  ++leased_;
  return ring;
}

void Staging::GiveBack::operator()(Ring* ring) const {
  const std::lock_guard lock(staging->mutex_);
  staging->idle_.emplace_back(ring);
  --staging->leased_;
  staging->returned_.notify_all();
}

}  // namespace memx::gpu
