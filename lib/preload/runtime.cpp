#include "lib/preload/runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <strings.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstring>

namespace memx::preload {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local unsigned depth = 0;

constinit std::atomic<const Services*> the_services = nullptr;
constinit std::atomic<bool> began_to_load = false, has_failed = false;
constinit std::atomic<bool> was_there_before = false;

constinit std::atomic<pid_t> owner_of_memory = 0;

void claim_memory() { owner_of_memory = ::getpid(); }

[[gnu::constructor]] void follow_forks() {
  claim_memory();
  ::pthread_atfork(nullptr, nullptr, claim_memory);
}

const Services* give_up(const char* cause) {
  if (!has_failed.exchange(true)) warn({"models are not managed in this process: ", cause});
  return nullptr;
}

}  // namespace

InsideMemx::InsideMemx() {
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  ++depth;
}

InsideMemx::~InsideMemx() {
  --depth;
  ::pthread_setcancelstate(cancel_state_, nullptr);
}

bool InsideMemx::now() { return depth > 0; }

bool may_share_parents_memory() { return owner_of_memory != 0 && owner_of_memory != ::getpid(); }

const Services* loaded_services() { return the_services; }

bool program_uses_memx() {
  if (!began_to_load && ::dlopen(MEMX_RUNTIME, RTLD_LAZY | RTLD_NOLOAD) != nullptr &&
      !began_to_load) {
    was_there_before = true;
  }
  return was_there_before;
}

// Without a lock, since the loader has one: threads that come here together get the same library.
const Services* load_services() {
  if (the_services != nullptr || has_failed) return the_services;
  Dl_info self{};
  if (::dladdr(&the_services, &self) == 0) return give_up("libmemx_preload.so cannot find itself");
  const char* name = std::strrchr(self.dli_fname, '/');
  std::array<char, PATH_MAX> beside{};
  std::snprintf(beside.data(), beside.size(), "%.*s%s",
                name != nullptr ? static_cast<int>(name + 1 - self.dli_fname) : 0, self.dli_fname,
                MEMX_RUNTIME);

  // The program's own copy comes first, so that there is one pager and one budget.
  const char* path = program_uses_memx() ? MEMX_RUNTIME : beside.data();
  began_to_load = true;
  void* library = ::dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return give_up(::dlerror());
  const auto* services = static_cast<const Services*>(::dlsym(library, "memx_run_services"));
  if (services == nullptr || std::strcmp(services->version, MEMX_VERSION) != 0) {
    return give_up("its " MEMX_RUNTIME " is not of version " MEMX_VERSION ", as memx-run is");
  }
  the_services = services;
  return services;
}

void warn(std::initializer_list<const char*> parts) {
  const char* level = std::getenv("MEMX_LOG");
  if (level != nullptr && (::strcasecmp(level, "off") == 0 || ::strcasecmp(level, "error") == 0)) {
    return;
  }
  std::array<iovec, 8> line{};
  size_t count = 0;
  const auto add = [&](const char* text) {
    if (count < line.size()) line[count++] = {const_cast<char*>(text), std::strlen(text)};
  };
  add("memx: ");
  for (const char* part : parts) add(part);
  add("\n");
  // A failure to warn has nowhere to be reported.
  [[maybe_unused]] const ssize_t written =
      ::writev(STDERR_FILENO, line.data(), static_cast<int>(count));
}

}  // namespace memx::preload
