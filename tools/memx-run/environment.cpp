#include "tools/memx-run/environment.h"

#include <algorithm>
#include <filesystem>

#include "core/budget.h"
#include "core/host/memory_facts.h"
#include "core/host/settings.h"
#include "core/text.h"

namespace memx::launcher {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPreload = "libmemx_preload.so";

Result<fs::path> find_library() {
  std::error_code error;
  const fs::path own = fs::read_symlink("/proc/self/exe", error).parent_path();
  if (error) return system_failure(error.value(), "memx-run needs /proc, to find its library");
  // In a wheel, after `meson install`, and in the build folder.
  for (const fs::path& folder : {own, own / ".." / MEMX_LIBDIR, own / "../../lib"}) {
    if (fs::path library = fs::canonical(folder / kPreload, error); !error) return library;
  }
  return fail(ENOENT, "{} is missing from {}; install memx again", kPreload,
              (own / ".." / MEMX_LIBDIR).lexically_normal().string());
}

void append_to_list(const char* name, const std::string& entry) {
  const char* list = std::getenv(name);
  if (list == nullptr || *list == '\0') return set_variable(name, entry);
  if (std::ranges::count(text::split(list, ":"), entry) == 0) {
    set_variable(name, fmt::format("{}:{}", list, entry));
  }
}

bool is_any_set(std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace

void set_variable(const char* name, const std::string& value) {
  if (::setenv(name, value.c_str(), 1) != 0) throw std::bad_alloc();
}

Result<uint64_t> set_budget(const std::optional<std::string>& budget) {
  if (budget) {
    MEMX_TRY(Settings().set("budget", *budget));
    set_variable("MEMX_BUDGET", *budget);
  }
  MEMX_ASSIGN(const Settings settings, Settings::from_environment());
  set_log_level(std::max(settings.log, LogLevel::kError));
  if (settings.budget && *settings.budget < kMinimumBudget) {
    return fail(EINVAL, "a budget of {} is below the minimum of {}", format_size(*settings.budget),
                format_size(kMinimumBudget));
  }
  if (!settings.guard) {
    return fail(EINVAL, "memx-run cannot work with MEMX_GUARD=off, since programs unmap models");
  }
  const Result<MemoryFacts> machine = MemoryProbe().read();
  return std::min(settings.budget.value_or(UINT64_MAX),
                  machine.ok() ? default_budget(*machine, 0) : UINT64_MAX);
}

Status preload_library() {
  MEMX_ASSIGN(const fs::path library, find_library());
  const std::string path = library;
  if (path.find_first_of(":;$") != path.npos) {
    return fail(EINVAL, "{}: the loader cannot take a path with \":\", \";\" or \"$\"; move memx",
                path);
  }
  // LD_PRELOAD is also split at spaces, and the search path is not.
  const bool has_spaces = path.find(' ') != path.npos;
  if (has_spaces) append_to_list("LD_LIBRARY_PATH", library.parent_path());
  append_to_list("LD_PRELOAD", has_spaces ? kPreload : path);
  // A program built with AddressSanitizer would refuse to start behind a preloaded library.
  append_to_list("ASAN_OPTIONS", "verify_asan_link_order=0");
  return {};
}

void configure_llama_cpp() {
  std::string changes;
  const auto set = [&](const char* name, const char* value) {
    set_variable(name, value);
    changes += fmt::format(" {}={}", name, value);
  };
  if (!is_any_set(
          {"LLAMA_ARG_LOAD_MODE", "LLAMA_ARG_MMAP", "LLAMA_ARG_NO_MMAP", "LLAMA_ARG_DIO"})) {
    set("LLAMA_ARG_LOAD_MODE", "mmap");
    // Its name in older builds.
    set("LLAMA_ARG_MMAP", "1");
  }
  // Repacking copies quantised weights into ordinary memory.
  if (!is_any_set({"LLAMA_ARG_REPACK", "LLAMA_ARG_NO_REPACK"})) set("LLAMA_ARG_REPACK", "0");
  if (changes.empty()) return;
  log(LogLevel::kWarning,
      fmt::format("set{}, so that llama.cpp leaves its weights mapped", changes));
}

// A thread that spins until another has its pages takes the core that would bring them.
void configure_openmp() {
  if (is_any_set({"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"})) return;
  set_variable("OMP_WAIT_POLICY", "passive");
  log(LogLevel::kWarning, "set OMP_WAIT_POLICY=passive, since the model is larger than the budget");
}

}  // namespace memx::launcher
