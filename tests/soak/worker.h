// The soak's threads, and the operations that they choose from.
#pragma once

#include "tests/soak/world.h"

namespace memx::soak {

/// Runs random operations on that many threads, while `go_on` holds and nothing has failed.
/// `go_on` is called from all of them. The seed fixes their choices, but not how they interleave.
void run_workers(World& world, size_t threads, uint64_t seed, const std::function<bool()>& go_on);

/// The operations' names, in the order of Ledger::operations.
std::vector<const char*> operation_names();

}  // namespace memx::soak
