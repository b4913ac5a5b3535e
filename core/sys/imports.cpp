#include "core/sys/imports.h"

#include <dlfcn.h>

#include "core/sys/loaded_object.h"

namespace memx::sys {

Result<Import> Import::find(const char* library, const char* function) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  link_map* loaded = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) {
    return fail(ENOENT, "{} is not loaded", library);
  }
  const uintptr_t* slot = nullptr;
  bool is_bound = false;
  LoadedObject::for_each([&](const LoadedObject& object) {
    if (!object.contains(loaded->l_ld)) return;
    object.for_each_import([&](const uintptr_t& word, std::string_view name) {
      if (slot != nullptr || name != function) return;
      slot = &word;
      // Until its first call the entry leads to a stub in the library, which would overwrite it.
      is_bound = !object.contains(reinterpret_cast<void*>(word));
    });
  });
  if (slot == nullptr) return fail(ENOENT, "{} does not import {}", loaded->l_name, function);
  void* const target = is_bound ? reinterpret_cast<void*>(*slot) : dlsym(handle, function);
  if (target == nullptr) return fail(ENOENT, "{} finds no {}", loaded->l_name, function);
  return Import(slot, target);
}

Status Import::redirect(void* replacement) const {
  Status status;
  LoadedObject::for_each([&](const LoadedObject& object) {
    if (!object.contains(slot_)) return;
    status = object.overwrite(*slot_, reinterpret_cast<uintptr_t>(replacement));
  });
  return status;
}

}  // namespace memx::sys
