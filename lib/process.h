// The one pager of the process.
#pragma once

#include "uffd/pager.h"

namespace memx {

/// Starts the pager on first use. It is never stopped: tensors are used and freed during exit.
/// Fails in a child that was forked after the start.
Result<Pager*> process_pager();

/// True in such a child, where handles that it inherited must be left alone.
bool pager_left_in_parent();

}  // namespace memx
