#include "uffd/table/readers.h"

namespace memx {
namespace {

// A thread that waits for a slow disk has not had its chance yet.
bool in_grace(const Reader& reader, Time now) MEMX_LOCKED {
  const Frame* latest = reader.uses[0].frame;
  if (latest == nullptr) return false;
  return Stalls::waiting_for(*latest) > 0 ||
         now - std::max(reader.last_fault, latest->loaded_at()) < Readers::kGrace;
}

}  // namespace

void Readers::end_use(const Reader& reader, Reader::Use& use) {
  if (use.frame == nullptr) return;
  std::vector<const Reader*>& readers = use.frame->visitors.readers_;
  readers.erase(std::find(readers.begin(), readers.end(), &reader));
  use = {};
}

Reader& Readers::get(pid_t thread, Time now) {
  constexpr std::chrono::seconds kMemory{2};
  Reader& reader = readers_[thread];
  reader.last_fault = std::max(reader.last_fault, now);
  if (now >= next_pruning_) {
    next_pruning_ = now + std::chrono::milliseconds(250);
    for (auto other = readers_.begin(); other != readers_.end();) {
      if (now - other->second.last_fault < kMemory) {
        ++other;
        continue;
      }
      for (Reader::Use& use : other->second.uses) end_use(other->second, use);
      other = readers_.erase(other);
    }
  }
  return reader;
}

uint64_t Readers::ticket_for(Reader& reader) {
  constexpr uint32_t kFaultsPerTurn = 8;
  if (reader.turn == 0) {
    reader.ticket = ++last_ticket_;
    reader.turn = kFaultsPerTurn;
  }
  --reader.turn;
  return reader.ticket;
}

void Readers::note_use(Reader& reader, Frame& frame, size_t page, PageMask pages) {
  constexpr uint32_t kFaultsToRecover = 16;
  const auto same = [&](const Reader::Use& use) { return use.frame == &frame && use.page == page; };
  // One of a large team faults so rarely that it meets the same tripwire twice in a row, a pass
  // apart. That is no struggle.
  const bool is_lost = !frame.busy() && !frame.present().has(page);
  if (same(reader.uses[0])) {
    reader.uses[0].pages |= pages;
    if (is_lost) reader.struggling = kFaultsToRecover;
    return;
  }
  auto* oldest = std::find_if(reader.uses.begin(), reader.uses.end(), same);
  if (oldest != reader.uses.end() && is_lost) {
    reader.struggling = kFaultsToRecover;
  } else if (reader.struggling > 0) {
    --reader.struggling;
  }
  if (oldest == reader.uses.end()) --oldest;
  end_use(reader, *oldest);
  std::rotate(reader.uses.begin(), oldest, oldest + 1);
  reader.uses[0] = {&frame, page, pages};
  frame.visitors.readers_.push_back(&reader);
}

PageMask Readers::spared(const Frame& frame, Time now, bool only_struggles) {
  PageMask pages;
  for (const Reader* reader : frame.visitors.readers_) {
    if ((only_struggles && reader->struggling == 0) || !in_grace(*reader, now)) continue;
    for (const Reader::Use& use : std::span(reader->uses).first(reader->struggling > 0 ? 4 : 2)) {
      if (use.frame == &frame) pages |= use.pages;
    }
  }
  return pages;
}

void Readers::forget(const Region& region) {
  for (auto& [thread, reader] : readers_) {
    for (Reader::Use& use : reader.uses) {
      if (use.frame != nullptr && &use.frame->region == &region) end_use(reader, use);
    }
  }
}

void Readers::audit(const FrameTable& table) const {
  std::unordered_map<const Frame*, std::vector<const Reader*>> expected;
  for (const auto& [thread, reader] : readers_) {
    for (const Reader::Use& use : reader.uses) {
      if (use.frame != nullptr) expected[use.frame].push_back(&reader);
    }
  }
  table.for_each_frame([&](const Frame& frame) MEMX_LOCKED {
    MEMX_CHECK(std::ranges::is_permutation(frame.visitors.readers_, expected[&frame]));
    expected.erase(&frame);
  });
  MEMX_CHECK(expected.empty());
}

}  // namespace memx
