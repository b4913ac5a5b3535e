// Starting and stopping the runtime. All of this is thread-safe.
#pragma once

#include "lib/runtime/heap.h"

namespace memx::runtime {

/// Null while the runtime is down, and where pager_is_lost().
std::shared_ptr<Heap> current_heap();

/// ENOENT while the runtime is down.
Result<std::shared_ptr<Heap>> running_heap();

/// Starts the runtime if it is down; ENOMEM if it cannot.
Result<std::shared_ptr<Heap>> started_heap();

void shut_down();

/// Whether the latest start put its addresses there. Works after a shutdown too.
bool in_latest_heap(const void* address);

}  // namespace memx::runtime
