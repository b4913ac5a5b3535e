// What scenarios are made of. They run in a child with a fault injected, and so must neither
// allocate nor make a system call of their own outside a Spared.
#pragma once

#include <memx.h>

#include <cstring>
#include <string_view>

#include "core/units.h"
#include "tests/faults/injector.h"

namespace memx::test {

/// Ends the child, and fails the case, unless `condition` holds.
void require(bool condition, std::string_view what, std::string_view detail = {});

inline void require_bytes(const void* data, Bytes expected) {
  require(std::memcmp(data, expected.data(), expected.size()) == 0, "wrong bytes");
}

bool names_error(std::string_view message, int error);

/// Requires that the fault explains a failure, and that the message names it.
void require_named(int code, std::string_view message);

void attempt_call(const std::function<int()>& step);
void* attempt_pointer_call(const std::function<void*()>& step);

/// `step` is a call that returns an errno. If it fails, it must say why and then work when it is
/// repeated without the fault.
template <class Step>
void attempt(Step step) {
  // By reference, which does not allocate.
  attempt_call(std::ref(step));
}

/// The same for a call that returns a pointer and sets errno.
template <class Step>
void* attempt_allocation(Step step) {
  return attempt_pointer_call(std::ref(step));
}

#define ATTEMPT(call) ::memx::test::attempt([&] { return call; })

/// Shuts the runtime down, and requires that nothing is left of the budget or the mappings. Notes
/// the descriptors and threads in the ledger.
void take_stock(bool pager_is_running);

}  // namespace memx::test
