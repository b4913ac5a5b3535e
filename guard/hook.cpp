// Two steps. Changing the symbol where it is defined makes the loader bind the wrapper from then
// on, so dlopen() needs no wrapper, which would change whose RUNPATH it searches and come too late
// for constructors. Then the words that were bound before are changed one by one.
#include "guard/hook.h"

#include <algorithm>
#include <mutex>

#include "core/sys/loaded_object.h"

namespace memx::guard {
namespace {

using sys::LoadedObject;

/// Two threads must not change the protection of one page.
constinit std::mutex rebinding;

// Only the first definition in the order of look-up is changed. So one that displaces the C
// library's, and asks for RTLD_NEXT, gets the real function and no circle.
Status redefine(const LoadedObject& object, const Hook& hook) {
  Status status;
  object.for_each_definition(hook.name, [&](const Elf64_Sym& symbol, bool is_default) {
    if (is_default && *hook.displaced == 0) *hook.displaced = object.base() + symbol.st_value;
  });
  object.for_each_definition(hook.name, [&](const Elf64_Sym& symbol, bool) {
    if (!status.ok() || object.base() + symbol.st_value != *hook.displaced) return;
    status = object.overwrite(symbol.st_value, hook.wrapper - object.base());
  });
  return status;
}

// A word that leads elsewhere is not bound yet, or is another library's own wrapper.
Status rebind_words(const LoadedObject& object, const Hooks& by_displaced) {
  Status status;
  const auto rebind_word = [&](const uintptr_t& word) {
    const uintptr_t target = __atomic_load_n(&word, __ATOMIC_RELAXED);
    const auto found = std::ranges::lower_bound(
        by_displaced, target, {}, [](const Hook& hook) { return hook.displaced->load(); });
    if (status.ok() && target != 0 && found != by_displaced.end() && *found->displaced == target) {
      status = object.overwrite(word, found->wrapper);
    }
  };
  object.for_each_import([&](const uintptr_t& word, const char*) { rebind_word(word); });
  for (const Hook& hook : by_displaced) {
    const uintptr_t target = *hook.displaced;
    if (hook.callers != Hook::Callers::kTablesToo) continue;
    if (!object.contains(reinterpret_cast<void*>(target))) continue;
    object.for_each_data_word([&](const uintptr_t& word) {
      if (__atomic_load_n(&word, __ATOMIC_RELAXED) == target) rebind_word(word);
    });
  }
  return status;
}

// memx's own calls were bound when it was loaded (-z now), and stay as they are.
template <class Step>
Status for_other_objects(const Step& step) {
  const std::lock_guard lock(rebinding);
  Status status;
  LoadedObject::for_each([&](const LoadedObject& object) {
    if (status.ok() && !object.contains(&rebinding)) status = step(object);
  });
  return status;
}

}  // namespace

Status rebind(const Hooks& hooks) {
  const auto redefine_all = [&](const LoadedObject& object) {
    for (const Hook& hook : hooks) MEMX_TRY(redefine(object, hook));
    return Status();
  };
  MEMX_TRY(for_other_objects(redefine_all));
  // An object that begins to load after this has no word to change.
  LoadedObject::wait_for_loader();
  Hooks sorted = hooks;
  std::ranges::sort(sorted, {}, [](const Hook& hook) { return hook.displaced->load(); });
  return for_other_objects(
      [&](const LoadedObject& object) { return rebind_words(object, sorted); });
}

}  // namespace memx::guard
