#include "capsule/index_cache.h"

#include <algorithm>
#include <cstring>

namespace memx {
namespace {

using format::kBlockEntries;
using format::kBlockSize;

// One miss then covers 128 MiB of the image.
constexpr size_t kMaxBlocksPerRun = 64;
// Shorter runs are better than so few that readers in different places evict each other's.
constexpr size_t kFewestRuns = 8;

size_t choose_blocks_per_run(uint64_t blocks, size_t capacity) {
  // An index that fits is cut into equal runs, so that rounding pushes little of it out.
  if (blocks > 0 && blocks <= capacity / kBlockSize) {
    return divide_up(blocks, divide_up(blocks, kMaxBlocksPerRun));
  }
  return std::clamp<size_t>(capacity / kBlockSize / kFewestRuns, 1, kMaxBlocksPerRun);
}

}  // namespace

IndexCache::IndexCache(const sys::File& file, const format::Header& header, size_t capacity)
    : file_(file),
      header_(header),
      blocks_per_run_(
          choose_blocks_per_run(divide_up(header.total_pages(), kBlockEntries), capacity)) {
  const uint64_t all_runs = divide_up(header.total_pages(), blocks_per_run_ * kBlockEntries);
  const size_t affordable = std::max<size_t>(capacity / (blocks_per_run_ * kBlockSize), 1);
  runs_.resize(std::min<uint64_t>(all_runs, affordable));
}

size_t IndexCache::footprint() const {
  const size_t run_size = blocks_per_run_ * kBlockSize;
  const size_t bounce = run_size + 2 * kDiskBlock;
  return runs_.size() * (sizeof(Run) + run_size) + bounce;
}

size_t IndexCache::find(uint64_t block) const {
  const uint64_t number = block / blocks_per_run_;
  const uint64_t bit = uint64_t{1} << block % blocks_per_run_;
  const auto has_block = [&](const Run& run) {
    return run.number == number && (run.sound_blocks & bit) != 0;
  };
  return std::ranges::find_if(runs_, has_block) - runs_.begin();
}

bool IndexCache::holds(PageRange pages) const {
  const std::lock_guard lock(mutex_);
  for (uint64_t page = pages.first; page < pages.end(); page = round_up(page + 1, kBlockEntries)) {
    if (find(page / kBlockEntries) == runs_.size()) return false;
  }
  return true;
}

bool IndexCache::copy_if_held(uint64_t first_page, std::span<format::Entry> out) {
  const uint64_t block = first_page / kBlockEntries;
  const std::lock_guard lock(mutex_);
  const size_t position = find(block);
  if (position == runs_.size()) return false;
  Run& run = runs_[position];
  run.last_use = ++clock_;
  const size_t at =
      block % blocks_per_run_ * kBlockSize + first_page % kBlockEntries * sizeof(format::Entry);
  std::memcpy(out.data(), run.bytes.data() + at, out.size_bytes());
  return true;
}

Status IndexCache::load(uint64_t run_number) {
  std::unique_lock lock(mutex_);
  // A run that is here already has a damaged block, and is read again in its own place.
  Run& run = *std::ranges::min_element(runs_, {}, [&](const Run& each) {
    return each.number == run_number ? 0 : each.last_use + 1;
  });
  run.number = run_number;
  run.sound_blocks = 0;
  lock.unlock();

  const uint64_t first_block = run_number * blocks_per_run_;
  const uint64_t offset = header_.index_offset() + first_block * kBlockSize;
  run.bytes.reserve(blocks_per_run_ * kBlockSize);
  run.bytes.resize(std::min(blocks_per_run_ * kBlockSize, header_.file_size - offset));
  MEMX_TRY(file_.read_unaligned(offset, run.bytes));
  uint64_t sound = 0;
  for (size_t i = 0; i * kBlockSize < run.bytes.size(); ++i) {
    const Bytes rest = Bytes(run.bytes).subspan(i * kBlockSize);
    const Bytes entries = rest.first(std::min(rest.size(), kBlockSize) - sizeof(uint64_t));
    uint64_t stored = 0;
    std::memcpy(&stored, rest.data() + entries.size(), sizeof stored);
    if (stored == format::block_checksum(header_, first_block + i, entries)) {
      sound |= uint64_t{1} << i;
    }
  }

  lock.lock();
  run.sound_blocks = sound;
  return {};
}

Status IndexCache::read(uint64_t first_page, std::span<format::Entry> out) {
  MEMX_CHECK(!out.empty() && first_page % kBlockEntries + out.size() <= kBlockEntries);
  MEMX_CHECK(first_page + out.size() <= header_.total_pages());
  if (!copy_if_held(first_page, out)) {
    const std::lock_guard loading(load_mutex_);
    const uint64_t block = first_page / kBlockEntries;
    if (!holds({first_page, 1})) MEMX_TRY(load(block / blocks_per_run_));
    if (!copy_if_held(first_page, out)) {
      return fail(EIO, "{}: damaged: index block {} fails its checksum; copy or build it again",
                  file_.path(), block);
    }
  }
  for (size_t i = 0; i < out.size(); ++i) {
    if (out[i].fits(header_)) continue;
    return fail(EIO, "{}: damaged: the index entry of page {} is impossible", file_.path(),
                first_page + i);
  }
  return {};
}

}  // namespace memx
