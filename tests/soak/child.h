// The soak's forks.
#pragma once

#include "tests/soak/world.h"

namespace memx::soak {

/// Forks and waits. The child compares memory with the shadow of that moment, and may run workers
/// of its own and compare again. The caller's fellow workers go on meanwhile, and so change, free
/// and spill what the child is about to read. False if there is no room for another process.
bool run_child(World& world, Pulse& callers_pulse, uint64_t seed);

}  // namespace memx::soak
