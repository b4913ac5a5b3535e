// The changes of flags and residence that several calls have in common. All are thread-safe.
#pragma once

#include "core/status.h"
#include "lib/runtime/page_set.h"

namespace memx::runtime {

class Allocation;

/// What becomes of pages that are no longer wanted.
enum class Exit { kCool, kSealLater, kSealNow };

/// The effort with which this thread compresses: 0, or 1 to 9 during a recompression.
uint8_t& thread_effort();

/// Makes the pages COLD and READ_MOSTLY, which unpins them.
void cool(Allocation& allocation, const PageSet& pages);
/// The compression, if any, that follows cool().
void compress(const Allocation& allocation, const PageSet& pages, Exit exit);
/// Both.
void let_go(Allocation& allocation, const PageSet& pages, Exit exit);

/// Lifts the pages' pins and compresses them now.
void force_compress(Allocation& allocation, PageRange pages);

/// Restores the first pages now, and those of a long request in the background.
Status prefetch(const Allocation& allocation, const PageSet& pages);

}  // namespace memx::runtime
