#pragma once

#include <vector>

#include "core/status.h"

namespace memx::launcher {

/// Tells the command's processes of the files that they could not recognise: those in `named`, and
/// capsules among the arguments that are not called *.memx.
///
/// llama.cpp finds the parts of a split model by the first one's name. So an argument that is a
/// capsule of a GGUF model with several files becomes the path of that part inside it.
///
/// Returns the plain size of the models among the arguments, and of those that are named.
Result<uint64_t> announce_models(const std::vector<std::string>& named,
                                 std::vector<std::string>& command);

}  // namespace memx::launcher
