// A capsule of the whole heap. Its image is the allocated pages, one after the other, and a stored
// file says where in the heap each run of them was.
#pragma once

#include "capsule/capsule.h"
#include "lib/runtime/heap.h"

namespace memx::runtime {

/// Reads on the calling thread, and needs no pager. Thread-safe.
class Snapshot {
 public:
  /// The pages from `rank` up to the next run's were consecutive from `pidx`.
  struct Run {
    uint32_t pidx;
    uint32_t rank;
  };

  /// Returns the file's size. ENOENT if nothing is allocated, EIO if the files fail.
  static Result<uint64_t> write(const Heap& heap, const std::string& directory);
  /// EINVAL for a file that is no snapshot, EIO for any other failure.
  static Result<Snapshot> open(const std::string& directory);

  uint64_t page_count() const { return capsule_->page_count(); }
  uint64_t stored_bytes() const { return capsule_->stored_bytes(); }
  uint64_t index_bytes() const { return capsule_->index_size() + runs_.size() * sizeof(Run); }
  bool dense() const { return runs_.size() == 1; }

  /// ENOENT if there is no such page.
  Result<uint64_t> rank_of(uint32_t pidx) const;
  Result<uint32_t> pidx_at(uint64_t rank) const;

  /// Decodes page ranks[i] to dst + i * stride. Returns the number of reads that this took.
  Result<uint64_t> copy(std::span<const uint64_t> ranks, std::byte* dst, size_t stride) const;

 private:
  Snapshot(std::unique_ptr<Capsule> capsule, std::vector<Run> runs)
      : capsule_(std::move(capsule)), runs_(std::move(runs)) {}

  std::unique_ptr<Capsule> capsule_;
  std::vector<Run> runs_;
};

}  // namespace memx::runtime
