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

constinit std::atomic<unsigned> forks_under_way = 0, threads_in_loader = 0;
/// This process was forked while a thread of its parent was in the loader, and cannot use it.
constinit std::atomic<bool> is_half_loaded = false;

constinit std::atomic<pid_t> owner_of_memory = 0;

void begin_process() {
  owner_of_memory = ::getpid();
  forks_under_way = 0;
  if (threads_in_loader.exchange(0) > 0) is_half_loaded = true;
}

[[gnu::constructor]] void follow_forks() {
  owner_of_memory = ::getpid();
  ::pthread_atfork(nullptr, nullptr, begin_process);
}

bool is_loading() { return began_to_load && the_services == nullptr && !has_failed; }

/// Not for ever, since a fork hook may be waiting for a lock that this thread has.
bool wait_for_forks() {
  constexpr int kMostMilliseconds = 2000;
  for (int waited = 0; forks_under_way > 0; ++waited) {
    if (waited == kMostMilliseconds) return false;
    ::usleep(1000);
  }
  return true;
}

void* open_library(const char* path, int flags) {
  ++threads_in_loader;
  void* library = ::dlopen(path, flags);
  --threads_in_loader;
  return library;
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
  if (was_there_before || began_to_load || is_half_loaded) return was_there_before;
  if (open_library(MEMX_RUNTIME, RTLD_LAZY | RTLD_NOLOAD) != nullptr && !began_to_load) {
    was_there_before = true;
  }
  return was_there_before;
}

// Without a lock, since the loader has one: threads that come here together get the same library.
const Services* load_services() {
  if (the_services != nullptr || has_failed) return the_services;
  if (is_half_loaded) return give_up("it was forked while its parent was loading " MEMX_RUNTIME);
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
  // A fork that has begun would not run the library's hooks, and its child would lose the model.
  if (!wait_for_forks()) {
    warn({"a model is not managed, since a fork has not ended and memx cannot start during one"});
    return nullptr;
  }
  void* library = open_library(path, RTLD_NOW | RTLD_LOCAL);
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

// The library's own fork hooks are not there until it has been loaded, and a child would get half
// of it. So a load that has begun is finished first, and one that begins later waits.
extern "C" pid_t run_fork() {
  for (++forks_under_way; is_loading() && !InsideMemx::now(); ++forks_under_way) {
    --forks_under_way;
    const InsideMemx inside;
    load_services();
  }
  const pid_t child = libc().fork();
  if (child != 0) --forks_under_way;
  return child;
}

MEMX_STANDS_FOR(run_fork, fork);

}  // namespace memx::preload
