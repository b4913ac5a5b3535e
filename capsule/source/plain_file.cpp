#include "capsule/source/plain_file.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <thread>

#include "capsule/source/found_file.h"
#include "core/sys/memory.h"
#include "core/sys/writers.h"

namespace memx {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// They tell other weights from a touch where little has been read.
constexpr uint64_t kSamples = 8;
/// Longer than a tick of the kernel's clock for files: a later write gives the file another time.
constexpr auto kTick = 20ms;
/// Where writers cannot be seen, a file counts as finished once its times stand still this long.
constexpr auto kQuiet = 1s;
constexpr auto kLongestWait = 2s;

void let_a_tick_pass(const sys::FileStamp& stamp) {
  const auto so_far = std::chrono::system_clock::now().time_since_epoch() -
                      std::chrono::nanoseconds(static_cast<int64_t>(stamp.changed_ns));
  std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(kTick - so_far, 0ns, kTick));
}

Result<sys::Mapping> create_buffer() {
  MEMX_ASSIGN(sys::Mapping buffer, sys::Mapping::create(sys::File::kBounceSize));
  MEMX_TRY(sys::keep_from_children(buffer.bytes()));
  return buffer;
}

/// Shows the blocks with the bytes [begin, end) a buffer at a time: `visit(offset, bytes, begun)`.
template <class Visit>
Status read_blocks(const sys::File& file, uint64_t begin, uint64_t end, MutableBytes buffer,
                   Visit visit) {
  for (uint64_t offset = round_down(begin, kDiskBlock); offset < end; offset += buffer.size()) {
    const size_t needed = std::min(end - offset, buffer.size());
    const Clock::time_point begun = Clock::now();
    MEMX_ASSIGN(const size_t size,
                file.read_some(offset, buffer.first(round_up(needed, kDiskBlock))));
    if (size < needed) return file.ends_before(end);
    MEMX_TRY(visit(offset, buffer.first(size), begun));
  }
  return {};
}

}  // namespace

Result<std::unique_ptr<PlainFile>> PlainFile::open(const SourceFile& source, uint64_t header_size,
                                                   std::atomic<size_t>& records_size) {
  MEMX_ASSIGN(sys::File file, source.open(sys::File::Caching::kDirect));
  std::unique_ptr<PlainFile> plain(new PlainFile(std::move(file), source.stamp, records_size));
  std::error_code gone;
  plain->real_path_ = std::filesystem::canonical(source.location, gone);
  MEMX_ASSIGN(const sys::Mapping buffer, create_buffer());
  const auto note = [&](uint64_t begin, uint64_t end) {
    if (plain->seen_.unseen(begin, end - begin).empty()) return Status();
    return read_blocks(plain->file_, begin, end, buffer.bytes(),
                       [&](uint64_t offset, Bytes bytes, Time) {
                         auto blocks = plain->seen_.unseen(offset, bytes.size());
                         SeenBlocks::sum(blocks, offset, bytes);
                         plain->record(blocks);
                         return Status();
                       });
  };
  // The first sample goes with the header, and the last is the file's end.
  const uint64_t first = std::min(header_size + kDiskBlock, plain->size_);
  MEMX_TRY(note(0, first));
  for (uint64_t left = kSamples - 1; left-- > 0;) {
    const uint64_t end = plain->size_ - (plain->size_ - first) / (kSamples - 1) * left;
    MEMX_TRY(note(end - 1, end));
  }
  MEMX_ASSIGN(const sys::FileStamp now, plain->file_.stamp());
  if (now != source.stamp) return changed_meanwhile(source.location);
  plain->first_samples_ = plain->seen_.total();
  return plain;
}

Status PlainFile::check_read(uint64_t offset, Bytes blocks, Time begun) {
  const Bytes bytes = blocks.first(std::min(blocks.size(), size_ - offset));
  std::unique_lock lock(mutex_);
  std::vector<SeenBlocks::Block> unseen = seen_.unseen(offset, bytes.size());
  if (!unseen.empty()) {
    lock.unlock();
    SeenBlocks::sum(unseen, offset, bytes);
    lock.lock();
  }
  MEMX_TRY(follow_stamp());
  if (begun < accepted_since_) MEMX_TRY(compare_with_file(offset, bytes));
  record(unseen);
  return {};
}

Status PlainFile::read(uint64_t offset, MutableBytes out) {
  if (out.empty()) return {};
  MEMX_ASSIGN(const sys::Mapping buffer, create_buffer());
  return read_blocks(file_, offset, std::min(round_up(offset + out.size(), kDiskBlock), size_),
                     buffer.bytes(), [&](uint64_t start, Bytes bytes, Time begun) -> Status {
                       MEMX_TRY(check_read(start, bytes, begun));
                       bytes = bytes.subspan(left_after(offset, start));
                       const size_t size = std::min(bytes.size(), out.size());
                       std::memcpy(out.data(), bytes.data(), size);
                       out = out.subspan(size);
                       return {};
                     });
}

Status PlainFile::check() {
  const std::lock_guard lock(mutex_);
  return follow_stamp();
}

std::vector<SeenBlocks::Record> PlainFile::records_of(uint64_t place) {
  const std::lock_guard lock(mutex_);
  return seen_.records_of(place);
}

bool PlainFile::accept(const SeenBlocks::Record& record) {
  const std::lock_guard lock(mutex_);
  if (acceptances_ > 0 || refused_) return false;
  const size_t before = seen_.footprint();
  seen_.add(record);
  records_size_ += seen_.footprint() - before;
  return true;
}

Status PlainFile::changed() const {
  return fail(EIO,
              "{}: was changed while it was open; replace a model by renaming a new file over it",
              file_.path());
}

void PlainFile::record(std::span<const SeenBlocks::Block> blocks) {
  if (blocks.empty()) return;
  const size_t before = seen_.footprint();
  seen_.add(blocks);
  records_size_ += seen_.footprint() - before;
}

// A write sets the times before it changes any byte.
Status PlainFile::follow_stamp() {
  MEMX_ASSIGN(sys::FileStamp now, file_.stamp());
  if (now == accepted_) return {};
  if (now == refused_ || now.size > size_) return changed();
  if (now.size != size_ || now.modified_ns != accepted_.modified_ns) {
    MEMX_ASSIGN(now, wait_for_writers());
  } else if (refused_ || file_.is_at(real_path_)) {
    // New permissions or links, or a writer that has finished and put the time back.
    let_a_tick_pass(now);
  } else {
    // Renaming and deleting are how models are replaced, and must not cost a comparison.
    accepted_ = now;
    return {};
  }

  const Time since = Clock::now();
  MEMX_ASSIGN(const sys::Mapping buffer, create_buffer());
  MEMX_ASSIGN(const bool same, seen_.match(file_, size_, buffer.bytes()));
  if (!same || now.size != size_) {
    refused_ = now;
    return changed();
  }
  accepted_ = now;
  accepted_since_ = since;
  refused_.reset();
  ++acceptances_;
  return {};
}

// One who is halfway may have changed only what has not been read yet.
Result<sys::FileStamp> PlainFile::wait_for_writers() {
  if (!waiting_until_ || Clock::now() > *waiting_until_ + kLongestWait) {
    waiting_until_ = Clock::now() + kLongestWait;
  }
  do {
    MEMX_ASSIGN(const sys::FileStamp stamp, file_.stamp());
    let_a_tick_pass(stamp);
    const sys::Writers writers = sys::writers_of(file_);
    if (writers == sys::Writers::kSome) {
      std::this_thread::sleep_for(kTick);
      continue;
    }
    if (writers == sys::Writers::kUnknown) {
      // Not by the file's time, which may be from a server's clock.
      std::this_thread::sleep_for(kQuiet);
      MEMX_ASSIGN(const sys::FileStamp later, file_.stamp());
      if (later.size != stamp.size || later.modified_ns != stamp.modified_ns) continue;
    }
    waiting_until_.reset();
    return stamp;
  } while (Clock::now() < *waiting_until_);
  return fail(EIO,
              "{}: was changed while it was open, and is still being written; replace a model by "
              "renaming a new file over it",
              file_.path());
}

Status PlainFile::compare_with_file(uint64_t offset, Bytes bytes) const {
  MEMX_ASSIGN(const sys::Mapping buffer, create_buffer());
  return read_blocks(
      file_, offset, offset + bytes.size(), buffer.bytes(), [&](uint64_t start, Bytes again, Time) {
        const Bytes first = bytes.subspan(start - offset);
        const size_t size = std::min(first.size(), again.size());
        return std::memcmp(first.data(), again.data(), size) == 0 ? Status() : changed();
      });
}

}  // namespace memx
