// Putting a wrapper in the place of one of the C library's functions.
#pragma once

#include <atomic>
#include <vector>

#include "core/status.h"

namespace memx::guard {

struct Hook {
  enum class Callers {
    /// Every loaded object but memx, those that are loaded later, and dlsym().
    kOthers,
    /// Also the tables of functions in the object that defines it, as stdio has them.
    kTablesToo,
  };

  const char* name;
  uintptr_t wrapper;
  /// Gets what the name stood for before: the C library's function, or a sanitizer's or a preloaded
  /// library's. Stays 0 if there is none.
  std::atomic<uintptr_t>* displaced;
  Callers callers;
};
using Hooks = std::vector<Hook>;

template <auto kWrapper>
inline constinit std::atomic<uintptr_t> displaced_by = 0;

/// A wrapper serves one name. For a second, make it a template.
template <auto kWrapper>
Hook hook(const char* name, Hook::Callers callers = Hook::Callers::kOthers) {
  return {name, reinterpret_cast<uintptr_t>(kWrapper), &displaced_by<kWrapper>, callers};
}

/// Calls the function that the wrapper has displaced.
template <auto kWrapper, class... Arguments>
auto pass_on(Arguments... arguments) {
  const uintptr_t next = displaced_by<kWrapper>.load(std::memory_order_acquire);
  return reinterpret_cast<decltype(kWrapper)>(next)(arguments...);
}

/// Thread-safe, and harmless to repeat. Waits for dlopen() on other threads.
Status rebind(const Hooks& hooks);

}  // namespace memx::guard
