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

/// A survivor is an allocation whose user keeps it through shutdowns, which empty the heap's list.
/// The user holds a reference until after remove_survivor().
void add_survivor(const std::shared_ptr<Allocation>& allocation);
void remove_survivor(const Allocation& allocation);

/// The current heap's allocation, or the survivor, that has a byte at `address`, or null.
std::shared_ptr<Allocation> find_usable(const void* address);

/// Whether the latest start put its addresses there. Works after a shutdown too.
bool in_latest_heap(const void* address);

}  // namespace memx::runtime
