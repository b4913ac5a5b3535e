// model_index.json, which says what a diffusers pipeline is made of.
#pragma once

#include <set>

#include "core/status.h"

namespace memx {

/// The names of the components, which are those of their subfolders. EINVAL unless the file is a
/// JSON object in UTF-8.
Result<std::set<std::string>> read_component_names(const std::string& location);

}  // namespace memx
