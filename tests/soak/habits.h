// What ordinary programs do to the whole process, with no thought of memx.
#pragma once

#include <functional>

#include "core/units.h"

namespace memx::soak {

/// All but the soak's own. Throws if memx then writes through one of them.
void close_and_replace_descriptors();

/// Leaves the calling thread with every signal blocked.
void install_crash_handler_and_block_signals();

/// Gives a few pages to a pipe with vmsplice, runs `meanwhile`, and reads them to `out`.
void splice_through_pipe(Bytes bytes, std::byte* out, const std::function<void()>& meanwhile);

}  // namespace memx::soak
