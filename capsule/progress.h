#pragma once

#include <functional>

#include "core/status.h"

namespace memx {

/// Hears how many bytes of a stage, such as "packing", are done. Called often, by one thread at a
/// time. A failure ends the work and becomes its result, with nothing published.
using Progress = std::function<Status(std::string_view stage, uint64_t done, uint64_t total)>;

inline Status ignore_progress(std::string_view, uint64_t, uint64_t) { return {}; }

}  // namespace memx
