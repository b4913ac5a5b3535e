// What has been read of a file, in a form that is small and can be compared with the file later.
#pragma once

#include <bitset>
#include <map>
#include <vector>

#include "core/sys/file.h"

namespace memx {

/// Keeps which blocks of kDiskBlock were seen, and one sum of their checksums for each 2 MiB of the
/// file. Not thread-safe.
class SeenBlocks {
 public:
  static constexpr size_t kBlocksPerChunk = kFrameSize / kDiskBlock;

  struct Chunk {
    std::bitset<kBlocksPerChunk> seen;
    uint64_t sum = 0;
  };
  /// Plain data, for another process. `place` counts the file in chunks.
  struct Record {
    uint64_t place = 0;
    Chunk chunk;
  };

  struct Block {
    uint64_t number;
    uint64_t checksum;
  };

  /// Those of the blocks with the `size` bytes from `offset` that are not recorded, unsummed.
  std::vector<Block> unseen(uint64_t offset, size_t size) const;
  /// Fills in their checksums from `bytes`, which start at `offset`, on a block.
  static void sum(std::span<Block> blocks, uint64_t offset, Bytes bytes);
  /// Passes over those that are recorded already.
  void add(std::span<const Block> blocks);

  /// What another process has seen counts as seen too.
  void add(const Record& record);
  std::vector<Record> records_of(uint64_t place) const;
  /// Of what this process has seen.
  uint64_t total() const;

  /// Reads all recorded blocks again, through `buffer`, which is aligned.
  Result<bool> match(const sys::File& file, uint64_t file_size, MutableBytes buffer) const;

  size_t footprint() const;

 private:
  static Result<bool> matches(const Record& record, const sys::File& file, uint64_t file_size,
                              MutableBytes buffer);

  std::map<uint64_t, Chunk> chunks_;
  /// Sums cannot be merged where their blocks overlap, so these stay apart.
  std::multimap<uint64_t, Chunk> reported_;
};

}  // namespace memx
