#include "lib/runtime/capsule_pages.h"

#include <algorithm>
#include <cstring>

#include "core/sys/memory.h"
#include "uffd/page_lease.h"

namespace memx::runtime {
namespace {

constexpr uint64_t kBatchPages = 64;
constexpr uint64_t kBufferSize = kBatchPages * (kPageSize + 2 * kDiskBlock);

Result<uint64_t> read_batch(const Capsule& capsule, const PageSet& pages, MutableBytes buffer,
                            PageOut scratch, const StoredPageVisitor& visitor) {
  std::vector<Piece> pieces;
  for (const PageRange run : pages) MEMX_TRY(capsule.locate(run, pieces));
  const PageBatch batch(std::move(pieces));
  Result<size_t> reads = batch.read_now(buffer);
  MEMX_TRY(as_io_failure(reads.status()));
  for (const PageRange run : pages) {
    for (uint64_t page = run.first; page < run.end(); ++page) {
      MEMX_ASSIGN(const EncodedPage stored, batch.page(page, buffer, scratch));
      MEMX_TRY(visitor(page, stored));
    }
  }
  return reads;
}

}  // namespace

Status as_io_failure(const Status& status) {
  return status.ok() ? status : Status(EIO, std::string(status.message()));
}

Status write_pages(const Allocation& allocation, CapsuleWriter& writer) {
  const Hint hint = allocation.tensor() ? hint_of(*allocation.tensor()) : Hint();
  const PageRange pages = allocation.in_heap();
  Encoder encoder;
  std::vector<std::byte> scratch(kPageSize);
  for (uint64_t page = pages.first; page < pages.end();) {
    MEMX_ASSIGN(const PageLease lease, allocation.space().lease(pages.from(page)));
    for (; page < lease.pages().end(); ++page) {
      MEMX_ASSIGN(EncodedPage stored, lease.page(page, PageOut(scratch)));
      if (lease.form(page) == PageLease::Form::kResident) {
        // Another thread may be writing it, and the encoder and the checksum both need it still.
        std::memcpy(scratch.data(), stored.bytes.data(), kPageSize);
        stored = encoder.encode(scratch, hint);
      }
      MEMX_TRY(writer.append(stored));
    }
  }
  return {};
}

Result<uint64_t> read_pages(const Capsule& capsule, const PageSet& pages,
                            const StoredPageVisitor& visitor) {
  MEMX_ASSIGN(const sys::Mapping memory, sys::Mapping::create(kBufferSize + kPageSize));
  MEMX_TRY(sys::keep_from_children(memory.bytes()));
  uint64_t reads = 0;
  PageSet batch;
  uint64_t room = kBatchPages;
  const auto flush = [&]() -> Status {
    MEMX_ASSIGN(const uint64_t count,
                read_batch(capsule, std::exchange(batch, {}), memory.bytes().first(kBufferSize),
                           memory.bytes().last<kPageSize>(), visitor));
    reads += count;
    room = kBatchPages;
    return {};
  };
  for (const PageRange run : pages) {
    for (uint64_t page = run.first; page < run.end(); ++page) {
      batch.append({page, 1});
      if (--room == 0) MEMX_TRY(flush());
    }
  }
  MEMX_TRY(flush());
  return reads;
}

}  // namespace memx::runtime
