// The program and its libraries, as the dynamic loader has them in memory.
#pragma once

#include <link.h>

#include <functional>
#include <span>
#include <string_view>

#include "core/status.h"
#include "core/units.h"

namespace memx::sys {

/// Valid during the visit that gave it.
class LoadedObject {
 public:
  /// In the order in which symbols are looked up, so without the vDSO. `visit` must not load or
  /// unload anything.
  static void for_each(const std::function<void(const LoadedObject&)>& visit);
  /// Returns once what other threads were loading has been relocated.
  static void wait_for_loader();

  const char* name() const { return info_.dlpi_name; }
  uintptr_t base() const { return info_.dlpi_addr; }
  bool contains(const void* address) const;
  /// The linker's notes, among them the hash of its code.
  void for_each_note_segment(const std::function<void(Bytes)>& visit) const;

  /// Shows each version of a function that it exports, and whether new programs get that one.
  void for_each_definition(
      std::string_view function,
      const std::function<void(const Elf64_Sym&, bool is_default)>& visit) const;
  /// Shows each word that the loader fills with the address of a symbol, and the symbol's name.
  void for_each_import(const std::function<void(const uintptr_t&, const char*)>& visit) const;
  /// Shows each word of its initialised data.
  void for_each_data_word(const std::function<void(const uintptr_t&)>& visit) const;

  /// Changes one of those words, or a symbol's value, even if it is read-only. Other threads may be
  /// reading it.
  Status overwrite(const uintptr_t& word, uintptr_t value) const;

 private:
  explicit LoadedObject(const dl_phdr_info& info) : info_(info) {}

  std::span<const Elf64_Phdr> segments() const { return {info_.dlpi_phdr, info_.dlpi_phnum}; }
  uintptr_t dynamic_value(int64_t tag) const;
  template <class T>
  const T* dynamic_table(int64_t tag) const;
  int protection_of(uintptr_t address) const;

  const dl_phdr_info& info_;
};

}  // namespace memx::sys
