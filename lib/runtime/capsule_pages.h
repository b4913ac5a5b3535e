// Moving pages between allocations and capsule files, on the calling thread and in little memory.
#pragma once

#include "capsule/capsule.h"
#include "capsule/capsule_writer.h"
#include "lib/runtime/allocation.h"

namespace memx::runtime {

/// Enough for reading in order, and for the whole index of a small capsule.
inline constexpr size_t kSmallIndexCache = 256 * kKiB;

/// Any failure becomes EIO, with its message.
Status as_io_failure(const Status& status);

/// Appends all the allocation's pages, and leaves them where they are.
Status write_pages(const Allocation& allocation, CapsuleWriter& writer);

using StoredPageVisitor = std::function<Status(uint64_t page, EncodedPage)>;

/// Shows the pages in order, their checksums checked. Returns the number of reads that this took.
Result<uint64_t> read_pages(const Capsule& capsule, const PageSet& pages,
                            const StoredPageVisitor& visitor);

}  // namespace memx::runtime
