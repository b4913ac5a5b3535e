// The one pager of the process, and the settings that it starts with. All of it is thread-safe,
// inside a NoFork.
#pragma once

#include "uffd/pager.h"

namespace memx {

/// Starts the pager on first use. It is never stopped: tensors are used and freed during exit.
/// A start that failed is tried again by the next call. A forked child goes on with its
/// parent's pager, and fails for good if it cannot.
Result<Pager*> process_pager();

/// The same, but null where that would start it.
Result<Pager*> running_pager();

/// True in such a child, where handles that it inherited must be left alone.
bool pager_is_lost();

/// Changes the running pager, or overrides the environment for the one to come.
Status change_setting(const std::string& name, const std::string& value);

}  // namespace memx
