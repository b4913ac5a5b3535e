#pragma once

#include "core/status.h"

namespace memx::guard {

/// The part of install() that keeps the program from closing memx's descriptors, for a process that
/// has some and no pager. The same rules apply.
Status install_for_descriptors();

}  // namespace memx::guard
