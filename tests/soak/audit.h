#pragma once

/// Has the pager recount its invariants. Aborts if one is broken. Thread-safe.
extern "C" void memx_audit();
