// What the command learns from its environment, which these change.
#pragma once

#include "core/status.h"

namespace memx::launcher {

/// Checks that and memx's other settings, so that a mistake shows before the command starts.
/// Returns the budget that the command would have now.
Result<uint64_t> set_budget(const std::optional<std::string>& budget);

/// Adds libmemx_preload.so to what the loader preloads.
Status preload_library();

/// Has llama.cpp map its model and leave the weights there, unless the user has chosen. Says what
/// it has set.
void configure_llama_cpp();

/// For a model that will be paged: has OpenMP's threads sleep while they wait, unless the user has
/// chosen. Says so.
void configure_openmp();

void set_variable(const char* name, const std::string& value);

}  // namespace memx::launcher
