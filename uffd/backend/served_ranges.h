// The addresses whose SIGSEGV is ours, in the whole process. Thread-safe.
#pragma once

#include "core/units.h"

namespace memx {
class Mailbox;
}

namespace memx::served_ranges {

void add(Bytes range, Mailbox& mailbox);
void remove(Bytes range);
/// Null for other addresses. Async-signal-safe.
Mailbox* find(const std::byte* address);

}  // namespace memx::served_ranges
