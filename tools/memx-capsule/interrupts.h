// Ctrl-C and its kin, turned into a failure so that the work can clean up. Thread-safe.
#pragma once

#include "core/status.h"

namespace memx::tool {

/// From now on SIGINT, SIGTERM and SIGHUP are only noted. Those that were ignored stay so.
void catch_interrupts();

/// ECANCELED once one has been noted.
Status check_interrupts();

/// Ends the process by the noted signal, if any, so that a calling shell stops too.
void die_if_interrupted();

}  // namespace memx::tool
