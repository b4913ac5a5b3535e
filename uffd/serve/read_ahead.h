// Loading the frames that a thread will want next.
#pragma once

#include "uffd/table/lock.h"
#include "uffd/table/region.h"

namespace memx {

struct Machinery;

// A thread that never faults shows no progress, so frames are left parked as tripwires: the touch
// that maps one also starts more read-ahead. The caller has a reference to the region.

void read_model_ahead(Machinery& machinery, Lock& lock, Region& region,
                      const AccessOrder::Trail& trail, Node node);

/// For a scan that has reached `page` of `frame`. Stays inside its allocation.
void read_heap_ahead(Machinery& machinery, Lock& lock, const Frame& frame, size_t page, Node node);

}  // namespace memx
