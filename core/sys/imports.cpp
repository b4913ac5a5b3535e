#include "core/sys/imports.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <span>

#include "core/units.h"

namespace memx::sys {
namespace {

uintptr_t dynamic_value(const link_map& library, int64_t tag) {
  for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

/// The loader has already made the tables' addresses absolute.
template <class T>
const T* dynamic_table(const link_map& library, int64_t tag) {
  return reinterpret_cast<const T*>(dynamic_value(library, tag));
}

void** slot_of(const link_map& library, const char* function) {
  const auto* symbols = dynamic_table<Elf64_Sym>(library, DT_SYMTAB);
  const auto* names = dynamic_table<char>(library, DT_STRTAB);
  // The second table has the imports of code that was compiled with -fno-plt.
  for (const auto& [table, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
    for (const Elf64_Rela& entry : std::span(dynamic_table<Elf64_Rela>(library, table),
                                             dynamic_value(library, size) / sizeof(Elf64_Rela))) {
      if (std::strcmp(names + symbols[ELF64_R_SYM(entry.r_info)].st_name, function) != 0) continue;
      return reinterpret_cast<void**>(library.l_addr + entry.r_offset);
    }
  }
  return nullptr;
}

uintptr_t page_of(uintptr_t address) { return round_down(address, getpagesize()); }

/// The loader protects the whole pages of a RELRO segment once it has relocated them.
bool is_read_only(void** slot) {
  const auto visit = [](dl_phdr_info* library, size_t, void* place) {
    const auto address = reinterpret_cast<uintptr_t>(place);
    for (const Elf64_Phdr& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      const uintptr_t end = page_of(start + segment.p_memsz);
      if (segment.p_type == PT_GNU_RELRO && page_of(start) <= address && address < end) return 1;
    }
    return 0;
  };
  return dl_iterate_phdr(visit, static_cast<void*>(slot)) != 0;
}

}  // namespace

Result<Import> Import::find(const char* library, const char* function) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  link_map* loaded = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) {
    return fail(ENOENT, "{} is not loaded", library);
  }
  void** const slot = slot_of(*loaded, function);
  if (slot == nullptr) return fail(ENOENT, "{} does not import {}", loaded->l_name, function);

  // Until its first call the entry leads to a stub in the library, which would overwrite it.
  void* target = *slot;
  Dl_info place;
  void* owner = nullptr;
  if (dladdr1(target, &place, &owner, RTLD_DL_LINKMAP) != 0 && owner == loaded) {
    target = dlsym(handle, function);
  }
  if (target == nullptr) return fail(ENOENT, "{} finds no {}", loaded->l_name, function);
  return Import(slot, target, is_read_only(slot));
}

Status Import::redirect(void* replacement) const {
  const auto protect = [&](int access) {
    auto* const page = reinterpret_cast<void*>(page_of(reinterpret_cast<uintptr_t>(slot_)));
    if (!read_only_ || mprotect(page, getpagesize(), access) == 0) return Status();
    return system_failure(errno, "change a library's table of imports");
  };
  MEMX_TRY(protect(PROT_READ | PROT_WRITE));
  std::atomic_ref(*slot_).store(replacement);
  return protect(PROT_READ);
}

}  // namespace memx::sys
