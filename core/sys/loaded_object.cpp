#include "core/sys/loaded_object.h"

#include <dlfcn.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>

#include "core/sys/memory.h"

namespace memx::sys {
namespace {

uintptr_t page_of(uintptr_t address) { return round_down(address, kernel_page_size()); }

uint32_t gnu_hash(std::string_view name) {
  uint32_t hash = 5381;
  for (const unsigned char letter : name) hash = hash * 33 + letter;
  return hash;
}

}  // namespace

void LoadedObject::for_each(const std::function<void(const LoadedObject&)>& visit) {
  auto* context = &visit;
  const auto each = [](dl_phdr_info* info, size_t, void* data) {
    const LoadedObject object(*info);
    if (object.contains(reinterpret_cast<void*>(::getauxval(AT_SYSINFO_EHDR)))) return 0;
    (**static_cast<decltype(context)*>(data))(object);
    return 0;
  };
  ::dl_iterate_phdr(each, static_cast<void*>(&context));
}

// dladdr() takes the lock that dlopen() holds throughout.
void LoadedObject::wait_for_loader() {
  Dl_info place;
  ::dladdr(nullptr, &place);
}

void LoadedObject::for_each_note_segment(const std::function<void(Bytes)>& visit) const {
  for (const Elf64_Phdr& segment : segments()) {
    if (segment.p_type != PT_NOTE) continue;
    visit({reinterpret_cast<const std::byte*>(base() + segment.p_vaddr), segment.p_memsz});
  }
}

bool LoadedObject::contains(const void* address) const {
  return std::ranges::any_of(segments(), [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD &&
           reinterpret_cast<uintptr_t>(address) - base() - segment.p_vaddr < segment.p_memsz;
  });
}

uintptr_t LoadedObject::dynamic_value(int64_t tag) const {
  const auto dynamic = std::ranges::find(segments(), Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
  if (dynamic == segments().end()) return 0;
  for (const auto* entry = reinterpret_cast<const Elf64_Dyn*>(base() + dynamic->p_vaddr);
       entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

// The loader makes the addresses absolute, unless the table of them is read-only.
template <class T>
const T* LoadedObject::dynamic_table(int64_t tag) const {
  const uintptr_t address = dynamic_value(tag);
  return reinterpret_cast<const T*>(address != 0 && address < base() ? base() + address : address);
}

void LoadedObject::for_each_definition(
    std::string_view function, const std::function<void(const Elf64_Sym&, bool)>& visit) const {
  struct HashHeader {
    uint32_t bucket_count, first_symbol, bloom_words, bloom_shift;
  };
  constexpr Elf64_Half kOldVersion = 0x8000;
  const auto* header = dynamic_table<HashHeader>(DT_GNU_HASH);
  if (header == nullptr || header->bucket_count == 0) return;
  const auto* buckets = reinterpret_cast<const uint32_t*>(header + 1) + 2UL * header->bloom_words;
  const uint32_t* chain = buckets + header->bucket_count;
  const auto* symbols = dynamic_table<Elf64_Sym>(DT_SYMTAB);
  const auto* names = dynamic_table<char>(DT_STRTAB);
  const auto* versions = dynamic_table<Elf64_Half>(DT_VERSYM);
  for (uint32_t index = buckets[gnu_hash(function) % header->bucket_count]; index != 0; ++index) {
    const Elf64_Sym& symbol = symbols[index];
    if (symbol.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC &&
        function == names + symbol.st_name) {
      visit(symbol, versions == nullptr || (versions[index] & kOldVersion) == 0);
    }
    const bool ends_chain = chain[index - header->first_symbol] % 2 == 1;
    if (ends_chain) break;
  }
}

void LoadedObject::for_each_import(
    const std::function<void(const uintptr_t&, const char*)>& visit) const {
  const auto* symbols = dynamic_table<Elf64_Sym>(DT_SYMTAB);
  const auto* names = dynamic_table<char>(DT_STRTAB);
  const auto relocations = [&](int64_t table, int64_t size) {
    return std::span(dynamic_table<Elf64_Rela>(table), dynamic_value(size) / sizeof(Elf64_Rela));
  };
  // The second has the imports of code that was compiled with -fno-plt, and pointers to functions.
  // It starts with the many relocations that have no symbol.
  for (const std::span table :
       {relocations(DT_JMPREL, DT_PLTRELSZ),
        relocations(DT_RELA, DT_RELASZ).subspan(dynamic_value(DT_RELACOUNT))}) {
    for (const Elf64_Rela& entry : table) {
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(entry.r_info)];
      const int type = ELF64_ST_TYPE(symbol.st_info);
      if ((type != STT_FUNC && type != STT_NOTYPE) || symbol.st_name == 0) continue;
      if (entry.r_offset % sizeof(uintptr_t) != 0) continue;
      visit(*reinterpret_cast<const uintptr_t*>(base() + entry.r_offset), names + symbol.st_name);
    }
  }
}

void LoadedObject::for_each_data_word(const std::function<void(const uintptr_t&)>& visit) const {
  for (const Elf64_Phdr& segment : segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
    const uintptr_t start = base() + segment.p_vaddr;
    for (uintptr_t word = round_up(start, sizeof word);
         word + sizeof word <= start + segment.p_filesz; word += sizeof word) {
      visit(*reinterpret_cast<const uintptr_t*>(word));
    }
  }
}

int LoadedObject::protection_of(uintptr_t address) const {
  int protection = PROT_READ;
  for (const Elf64_Phdr& segment : segments()) {
    const uintptr_t start = base() + segment.p_vaddr;
    const uintptr_t end = start + segment.p_memsz;
    // The loader protects the whole pages of this segment once it has relocated them.
    if (segment.p_type == PT_GNU_RELRO && page_of(start) <= address && address < page_of(end)) {
      return PROT_READ;
    }
    if (segment.p_type != PT_LOAD || address < start || address >= end) continue;
    if ((segment.p_flags & PF_W) != 0) protection |= PROT_WRITE;
    if ((segment.p_flags & PF_X) != 0) protection |= PROT_EXEC;
  }
  return protection;
}

Status LoadedObject::overwrite(const uintptr_t& word, uintptr_t value) const {
  const auto address = reinterpret_cast<uintptr_t>(&word);
  const int usual = protection_of(address);
  const auto protect = [&](int protection) {
    auto* const page = reinterpret_cast<void*>(page_of(address));
    return (usual & PROT_WRITE) != 0 || ::mprotect(page, kernel_page_size(), protection) == 0;
  };
  if (!protect(usual | PROT_WRITE)) {
    const int error = errno;
    return system_failure(error, fmt::format("cannot change the tables of \"{}\"", name()));
  }
  __atomic_store_n(const_cast<uintptr_t*>(&word), value, __ATOMIC_SEQ_CST);
  // If this fails, the page only stays writable.
  protect(usual);
  return {};
}

}  // namespace memx::sys
