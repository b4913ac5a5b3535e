#pragma once

#include <array>
#include <memory>
#include <type_traits>
#include <vector>

#include "core/check.h"
#include "core/units.h"

namespace memx {

/// Records that never move, named by 32-bit ids from 1. Grows by one chunk at a time and frees
/// each chunk that empties. Not thread-safe.
template <class Id, class Record, uint32_t kChunkRecords>
class Slab {
  static_assert(std::is_trivially_destructible_v<Record>);

 public:
  Id add(const Record& record) {
    if (first_with_room_ == kEnd) {
      // The ids of the last chunks are left to the user, for special values.
      MEMX_CHECK(chunks_.size() + 2 < UINT32_MAX / kChunkRecords);
      chunks_.emplace_back();
      first_with_room_ = static_cast<uint32_t>(chunks_.size() - 1);
    }
    const uint32_t index = first_with_room_;
    Chunk& chunk = chunks_[index];
    if (!chunk.slots) fill(chunk);
    const uint32_t slot = chunk.first_free;
    chunk.first_free = (*chunk.slots)[slot].next_free;
    std::construct_at(&(*chunk.slots)[slot].record, record);
    if (++chunk.records == kChunkRecords) first_with_room_ = chunk.next_with_room;
    ++size_;
    return static_cast<Id>(index * kChunkRecords + slot + 1);
  }

  /// Does not allocate.
  void remove(Id id) {
    Chunk& chunk = chunks_[chunk_of(id)];
    if (chunk.records == kChunkRecords) {
      chunk.next_with_room = first_with_room_;
      first_with_room_ = chunk_of(id);
    }
    (*chunk.slots)[slot_of(id)].next_free = chunk.first_free;
    chunk.first_free = slot_of(id);
    --size_;
    if (--chunk.records > 0) return;
    chunk.slots.reset();
    --filled_chunks_;
  }

  Record& operator[](Id id) { return find(id); }
  const Record& operator[](Id id) const { return find(id); }

  size_t size() const { return size_; }
  size_t memory_bytes() const {
    return filled_chunks_ * sizeof(Slots) + chunks_.capacity() * sizeof(Chunk);
  }

  /// Calls `visit` with the id of every record. Slow.
  template <class Visit>
  void for_each(Visit visit) const {
    for (uint32_t index = 0; index < chunks_.size(); ++index) {
      const Chunk& chunk = chunks_[index];
      if (!chunk.slots) continue;
      std::array<bool, kChunkRecords> is_free{};
      for (uint32_t slot = chunk.first_free; slot != kChunkRecords;
           slot = (*chunk.slots)[slot].next_free) {
        is_free[slot] = true;
      }
      for (uint32_t slot = 0; slot < kChunkRecords; ++slot) {
        if (!is_free[slot]) visit(static_cast<Id>(index * kChunkRecords + slot + 1));
      }
    }
  }

 private:
  static constexpr uint32_t kEnd = UINT32_MAX;

  union Slot {
    Slot() : next_free(0) {}
    uint32_t next_free;
    Record record;
  };
  using Slots = std::array<Slot, kChunkRecords>;

  struct Chunk {
    std::unique_ptr<Slots> slots;
    uint32_t records = 0;
    uint32_t first_free = 0;
    uint32_t next_with_room = kEnd;
  };

  static uint32_t chunk_of(Id id) { return (static_cast<uint32_t>(id) - 1) / kChunkRecords; }
  static uint32_t slot_of(Id id) { return (static_cast<uint32_t>(id) - 1) % kChunkRecords; }

  Record& find(Id id) const {
    MEMX_CHECK(chunk_of(id) < chunks_.size() && chunks_[chunk_of(id)].slots);
    return (*chunks_[chunk_of(id)].slots)[slot_of(id)].record;
  }

  void fill(Chunk& chunk) {
    chunk.slots = std::make_unique<Slots>();
    for (uint32_t slot = 0; slot < kChunkRecords; ++slot) (*chunk.slots)[slot].next_free = slot + 1;
    chunk.first_free = 0;
    ++filled_chunks_;
  }

  std::vector<Chunk> chunks_;
  uint32_t first_with_room_ = kEnd;
  size_t filled_chunks_ = 0;
  size_t size_ = 0;
};

}  // namespace memx
