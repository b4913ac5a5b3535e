#pragma once

namespace memx::soak {

/// Has the pager recount its invariants. Aborts if one is broken. Thread-safe.
void audit_pager();

}  // namespace memx::soak
