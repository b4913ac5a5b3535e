#include "capsule/source/seen_blocks.h"

#include <algorithm>

#include "core/checksum.h"

namespace memx {
namespace {

// The factor tells blocks apart that have changed places. `bytes` end early at the file's end.
uint64_t checksum_of(uint64_t number, Bytes bytes) {
  return checksum(bytes.first(std::min<size_t>(bytes.size(), kDiskBlock))) * (2 * number + 1);
}

}  // namespace

std::vector<SeenBlocks::Block> SeenBlocks::unseen(uint64_t offset, size_t size) const {
  std::vector<Block> blocks;
  const uint64_t end = divide_up(offset + size, kDiskBlock);
  for (uint64_t number = offset / kDiskBlock; number < end;) {
    const auto chunk = chunks_.find(number / kBlocksPerChunk);
    for (const uint64_t stop = std::min(end, round_up(number + 1, kBlocksPerChunk)); number < stop;
         ++number) {
      if (chunk == chunks_.end() || !chunk->second.seen[number % kBlocksPerChunk]) {
        blocks.push_back({number, 0});
      }
    }
  }
  return blocks;
}

void SeenBlocks::sum(std::span<Block> blocks, uint64_t offset, Bytes bytes) {
  for (Block& block : blocks) {
    block.checksum = checksum_of(block.number, bytes.subspan(block.number * kDiskBlock - offset));
  }
}

void SeenBlocks::add(std::span<const Block> blocks) {
  for (const Block& block : blocks) {
    Chunk& chunk = chunks_[block.number / kBlocksPerChunk];
    if (chunk.seen[block.number % kBlocksPerChunk]) continue;
    chunk.seen.set(block.number % kBlocksPerChunk);
    chunk.sum += block.checksum;
  }
}

void SeenBlocks::add(const Record& record) {
  const auto covers = [](const Chunk& a, const Chunk& b) { return (b.seen & ~a.seen).none(); };
  for (auto [known, end] = reported_.equal_range(record.place); known != end;) {
    if (covers(known->second, record.chunk)) return;
    known = covers(record.chunk, known->second) ? reported_.erase(known) : std::next(known);
  }
  reported_.emplace(record.place, record.chunk);
}

std::vector<SeenBlocks::Record> SeenBlocks::records_of(uint64_t place) const {
  std::vector<Record> records;
  if (const auto own = chunks_.find(place); own != chunks_.end()) {
    records.push_back({place, own->second});
  }
  for (auto [known, end] = reported_.equal_range(place); known != end; ++known) {
    records.push_back({place, known->second});
  }
  return records;
}

uint64_t SeenBlocks::total() const {
  uint64_t total = 0;
  for (const auto& [place, chunk] : chunks_) total += chunk.sum;
  return total;
}

Result<bool> SeenBlocks::matches(const Record& record, const sys::File& file, uint64_t file_size,
                                 MutableBytes buffer) {
  uint64_t total = 0;
  for (size_t at = 0; at < kBlocksPerChunk;) {
    size_t count = 0;
    while (at + count < kBlocksPerChunk && record.chunk.seen[at + count] &&
           count < buffer.size() / kDiskBlock) {
      ++count;
    }
    const uint64_t first = record.place * kBlocksPerChunk + at;
    at += std::max<size_t>(count, 1);
    if (count == 0) continue;

    const uint64_t offset = first * kDiskBlock;
    MEMX_ASSIGN(const size_t size, file.read_some(offset, buffer.first(count * kDiskBlock)));
    if (size != std::min(count * kDiskBlock, file_size - offset)) return false;
    for (size_t block = 0; block < count; ++block) {
      total += checksum_of(first + block, buffer.first(size).subspan(block * kDiskBlock));
    }
  }
  if (!file.direct()) file.drop_cache(record.place * kFrameSize, kFrameSize);
  return total == record.chunk.sum;
}

Result<bool> SeenBlocks::match(const sys::File& file, uint64_t file_size,
                               MutableBytes buffer) const {
  const auto match_all = [&](const auto& chunks) -> Result<bool> {
    for (const auto& [place, chunk] : chunks) {
      MEMX_ASSIGN(const bool same, matches({place, chunk}, file, file_size, buffer));
      if (!same) return false;
    }
    return true;
  };
  MEMX_ASSIGN(const bool same, match_all(chunks_));
  return same ? match_all(reported_) : false;
}

size_t SeenBlocks::footprint() const {
  // The key, the map's links and the allocator's header.
  constexpr size_t kNodeSize = 56;
  return (chunks_.size() + reported_.size()) * (sizeof(Chunk) + kNodeSize);
}

}  // namespace memx
