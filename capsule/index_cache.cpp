#include "capsule/index_cache.h"

#include <algorithm>
#include <cstring>

#include "core/sys/memory.h"

namespace memx {
namespace {

using format::kBlockEntries;
using format::kBlockSize;

// One miss then covers 128 MiB of the image.
constexpr size_t kMaxBlocksPerRun = 64;
// Shorter runs are better than so few that readers in different places evict each other's.
constexpr size_t kFewestRuns = 8;
// The one that a stream is in, and the next.
constexpr size_t kRunsForStreaming = 2;
// A run's record, and its nodes in the list and the map.
constexpr size_t kRunOverhead = 256;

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
          choose_blocks_per_run(divide_up(header.total_pages(), kBlockEntries), capacity)),
      capacity_(capacity) {}

uint64_t IndexCache::offset_of(uint64_t run_number) const {
  return header_.index_offset() + run_number * blocks_per_run_ * kBlockSize;
}

size_t IndexCache::length_of(uint64_t run_number) const {
  return std::min(blocks_per_run_ * kBlockSize, header_.file_size - offset_of(run_number));
}

std::shared_ptr<IndexCache::Run> IndexCache::find(uint64_t run_number) {
  const auto found = by_number_.find(run_number);
  if (found == by_number_.end()) return nullptr;
  runs_.splice(runs_.end(), runs_, found->second);
  return runs_.back();
}

std::shared_ptr<IndexCache::Run> IndexCache::add(uint64_t run_number) {
  if (const auto old = by_number_.find(run_number); old != by_number_.end()) remove(old->second);
  std::shared_ptr<Run> run = std::make_shared<Run>();
  run->number = run_number;
  // In this order, so that a failed allocation changes nothing.
  Runs fresh{run};
  by_number_.emplace(run_number, fresh.begin());
  runs_.splice(runs_.end(), fresh);
  size_ += length_of(run_number) + kRunOverhead;
  trim();
  return run;
}

void IndexCache::remove(Runs::iterator position) {
  const uint64_t number = (*position)->number;
  size_ -= length_of(number) + kRunOverhead;
  by_number_.erase(number);
  runs_.erase(position);
}

void IndexCache::trim() {
  for (auto next = runs_.begin();
       next != runs_.end() && size_ > capacity_ && runs_.size() > kRunsForStreaming;) {
    const auto position = next++;
    if (position->use_count() == 1) remove(position);
  }
}

void IndexCache::set_capacity(size_t bytes) {
  const MutexLock lock(mutex_);
  capacity_ = bytes;
  trim();
}

void IndexCache::end_loading(Run& run) {
  uint64_t sound = 0;
  for (size_t i = 0; i * kBlockSize < run.bytes.size(); ++i) {
    const Bytes rest = Bytes(run.bytes).subspan(i * kBlockSize);
    const Bytes entries = rest.first(std::min(rest.size(), kBlockSize) - sizeof(uint64_t));
    uint64_t stored = 0;
    std::memcpy(&stored, rest.data() + entries.size(), sizeof stored);
    if (stored == format::block_checksum(header_, run.number * blocks_per_run_ + i, entries)) {
      sound |= uint64_t{1} << i;
    }
  }
  std::vector<IndexFetch*> waiting;
  {
    const MutexLock lock(mutex_);
    run.sound_blocks = sound;
    run.loading = false;
    waiting.swap(run.waiting);
    loaded_.notify_all();
  }
  // After the last of these the cache may be gone.
  for (IndexFetch* fetch : waiting) fetch->part_arrived();
}

void IndexCache::start_loading(const std::shared_ptr<Run>& run, IoEngine& engine) {
  const size_t skip = offset_of(run->number) % kDiskBlock;
  const size_t needed = skip + length_of(run->number);
  Result<sys::Mapping> mapped = sys::Mapping::create(round_up(needed, kDiskBlock));
  // After a failure read() tries again, and names the cause.
  if (!mapped.ok() || !sys::keep_from_children(mapped->bytes()).ok()) return end_loading(*run);
  const auto buffer = std::make_shared<sys::Mapping>(*std::move(mapped));
  engine.submit(IoEngine::Direction::kRead,
                {{&file_, offset_of(run->number) - skip,
                  buffer->bytes().first(round_up(needed, kDiskBlock)), needed}},
                [this, run, buffer, skip, needed](const Status& status) {
                  if (status.ok())
                    run->bytes.assign(buffer->data() + skip, buffer->data() + needed);
                  *buffer = {};
                  end_loading(*run);
                });
}

void IndexCache::fetch(PageRange pages, IndexFetch& fetch) {
  const uint64_t run_pages = blocks_per_run_ * kBlockEntries;
  const uint64_t end = std::min(pages.end(), header_.total_pages());
  for (uint64_t page = pages.first; page < end; page = round_up(page + 1, run_pages)) {
    std::shared_ptr<Run> run;
    bool is_new = false;
    {
      const MutexLock lock(mutex_);
      run = find(page / run_pages);
      is_new = run == nullptr;
      if (is_new) run = add(page / run_pages);
      if (run->loading) {
        run->waiting.push_back(&fetch);
        fetch.expect_part();
      }
    }
    fetch.keep(run);
    if (is_new) start_loading(run, fetch.engine());
  }
}

Result<std::shared_ptr<const IndexCache::Run>> IndexCache::run_with(uint64_t block) {
  const uint64_t number = block / blocks_per_run_;
  const uint64_t bit = uint64_t{1} << block % blocks_per_run_;
  std::shared_ptr<Run> run;
  {
    MutexLock lock(mutex_);
    run = find(number);
    while (run && run->loading) loaded_.wait(lock);
    if (run && (run->sound_blocks & bit) != 0) return std::shared_ptr<const Run>(std::move(run));
    // A run with a damaged block is read again.
    run = add(number);
  }
  {
    // However the read ends, others must not wait for ever.
    const auto end = [this](Run* loaded) { end_loading(*loaded); };
    const std::unique_ptr<Run, decltype(end)> at_the_end(run.get(), end);
    std::vector<std::byte> bytes(length_of(number));
    MEMX_TRY(file_.read_unaligned(offset_of(number), bytes));
    run->bytes = std::move(bytes);
  }
  if ((run->sound_blocks & bit) != 0) return std::shared_ptr<const Run>(std::move(run));
  return fail(EIO, "{}: damaged: index block {} fails its checksum; copy or build it again",
              file_.path(), block);
}

Status IndexCache::read(uint64_t first_page, std::span<format::Entry> out) {
  MEMX_CHECK(!out.empty() && first_page % kBlockEntries + out.size() <= kBlockEntries);
  MEMX_CHECK(first_page + out.size() <= header_.total_pages());
  const uint64_t block = first_page / kBlockEntries;
  MEMX_ASSIGN(const std::shared_ptr<const Run> run, run_with(block));
  const size_t at =
      block % blocks_per_run_ * kBlockSize + first_page % kBlockEntries * sizeof(format::Entry);
  std::memcpy(out.data(), run->bytes.data() + at, out.size_bytes());
  for (size_t i = 0; i < out.size(); ++i) {
    if (out[i].fits(header_)) continue;
    return fail(EIO, "{}: damaged: the index entry of page {} is impossible", file_.path(),
                first_page + i);
  }
  return {};
}

}  // namespace memx
