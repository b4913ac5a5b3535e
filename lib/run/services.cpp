#include "lib/run/services.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <set>

#include "core/fork_lock.h"
#include "core/log.h"
#include "guard/descriptors.h"
#include "guard/guard.h"
#include "lib/process.h"
#include "lib/run/mappings.h"
#include "lib/run/plain_files.h"
#include "lib/run/reporter.h"
#include "lib/run/stand_ins.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's names for the ends of this code.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __etext[];

namespace memx::run {
namespace {

/// Thread-safe inside a NoFork.
struct State {
  Capsules capsules;
  StandIns stand_ins{capsules};
  PlainFiles plain_files;
  Mappings mappings;

  std::mutex said_mutex;
  std::set<std::string, std::less<>> said;
};

// Never destroyed: programs use their models during exit.
State& state() {
  static auto* const the_state = new State;
  return *the_state;
}

// A program may map each of a thousand tensors, or look at a damaged capsule again and again.
void say_once(std::string_view message) {
  const std::lock_guard lock(state().said_mutex);
  if (state().said.emplace(message).second) log(LogLevel::kWarning, message);
}

/// `body()` gives a Result<int>. The program gets only the errno of a failure, so that is logged.
template <class Body>
int serve(const Body& body) noexcept try {
  const NoFork no_fork;
  const Result<int> result = body();
  if (result.ok()) return *result;
  say_once(result.status().message());
  return result.status().code();
} catch (const std::bad_alloc&) {
  return ENOMEM;
}

template <class Use>
int serve_entry(const Place& place, const Use& use) {
  return serve([&]() -> Result<int> {
    MEMX_TRY(guard::install_for_descriptors());
    MEMX_ASSIGN(const auto tree, state().capsules.open(place.folder, place.capsule));
    if (tree == nullptr) return kNotOurs;
    const auto entry = place.is_beside ? tree->find_absent(place.inside) : tree->find(place.inside);
    if (entry) return use(*entry);
    return place.is_beside ? kNotOurs : ENOENT;
  });
}

template <class Use>
int serve_stand_in(int fd, const Use& use) {
  return serve([&]() -> Result<int> {
    MEMX_TRY(guard::install_for_descriptors());
    MEMX_ASSIGN(const std::optional<Entry> entry, state().stand_ins.find(fd));
    if (!entry) return kNotOurs;
    return use(*entry);
  });
}

Result<int> open_entry(const Entry& entry, int* fd) {
  if (entry.is_folder()) return EISDIR;
  MEMX_ASSIGN(*fd, state().stand_ins.open(entry));
  return 0;
}

int describe(const Place& place, struct stat* facts) {
  return serve_entry(place, [&](const Entry& entry) -> Result<int> {
    *facts = entry.facts();
    return 0;
  });
}

int open(const Place& place, int* fd) {
  return serve_entry(place, [&](const Entry& entry) { return open_entry(entry, fd); });
}

int list(const Place& place, dirent** entries) {
  return serve_entry(place, [&](const Entry& folder) -> Result<int> {
    if (!folder.is_folder()) return ENOTDIR;
    const std::vector<dirent> listed = folder.list();
    *entries = static_cast<dirent*>(std::calloc(listed.size() + 1, sizeof(dirent)));
    if (*entries == nullptr) return ENOMEM;
    std::ranges::copy(listed, *entries);
    return 0;
  });
}

int describe_stand_in(int fd, struct stat* facts) {
  return serve_stand_in(fd, [&](const Entry& entry) -> Result<int> {
    *facts = entry.facts();
    return 0;
  });
}

int reopen(int fd, int* other) {
  return serve_stand_in(fd, [&](const Entry& entry) { return open_entry(entry, other); });
}

int read(int fd, off_t offset, void* out, size_t* size) {
  return serve_stand_in(fd, [&](const Entry& entry) -> Result<int> {
    const Contents& file = entry.file->contents();
    *size = std::min<uint64_t>(*size, left_after(file.size, offset));
    const Space* space = Space::all.find(out);
    if (*size > 0 && (out == nullptr || (space != nullptr && !space->writable()))) return EFAULT;
    MEMX_TRY(file.read(offset, {static_cast<std::byte*>(out), *size}));
    return 0;
  });
}

Status check_request(const MapRequest& request) {
  const auto refuse = [](const char* reason) { return fail(ENOTSUP, "{}", reason); };
  if ((request.flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != 0) {
    return refuse("the program maps it at a fixed address");
  }
  if ((request.protection & PROT_EXEC) != 0) return refuse("the program maps it as code");
  if (const int mode = ::fcntl(request.fd, F_GETFL) & O_ACCMODE; mode == O_RDWR) {
    return refuse("the program has opened it for writing");
  }
  return {};
}

Result<void*> manage(const MapRequest& request, const std::shared_ptr<const MappableFile>& file) {
  MEMX_TRY(check_request(request));
  MEMX_ASSIGN(Pager* const pager, process_pager());
  // Whatever the settings say: the program is going to unmap this memory.
  MEMX_TRY(guard::install(*pager, running_pager));
  guard::defer_to(state().mappings);
  // A private mapping may be made writable later, which a read-only space could not follow.
  const bool writable = (request.flags & MAP_TYPE) == MAP_PRIVATE;
  MEMX_ASSIGN(std::byte* const address,
              state().mappings.map(*pager, {.file = file,
                                            .offset = static_cast<uint64_t>(request.offset),
                                            .size = request.size,
                                            .writable = writable,
                                            .populate = (request.flags & MAP_POPULATE) != 0}));
  report_mapping(*pager, file->contents(), request.size);
  return address;
}

int map(const MapRequest& request, void** address) {
  return serve([&]() -> Result<int> {
    MEMX_ASSIGN(const std::optional<Entry> entry, state().stand_ins.find(request.fd));
    if (entry) {
      const Result<void*> managed = manage(request, entry->file);
      MEMX_TRY(managed.status().in(fmt::format("cannot map {}", entry->file->contents().name)));
      *address = *managed;
      return 0;
    }
    // The kernel can map a plain file, and its page cache is no cause for an OOM kill.
    const auto file = state().plain_files.open(request.fd, request.is_named);
    if (file.ok() && *file == nullptr) return kNotOurs;
    const Result<void*> managed = file.ok() ? manage(request, *file) : file.status();
    if (!managed.ok()) {
      say_once(fmt::format("{} is left to the kernel, outside the budget: {}", path_of(request.fd),
                           managed.status().message()));
      return kNotOurs;
    }
    *address = *managed;
    return 0;
  });
}

bool has_missed_guard(const void* address, size_t size, const void* caller) {
  const bool is_own = std::less_equal<const void*>()(__ehdr_start, caller) &&
                      std::less<const void*>()(caller, __etext);
  return !is_own && size > 0 && Space::all.find(address, size) != nullptr;
}

}  // namespace
}  // namespace memx::run

extern "C" constinit const memx::run::Services memx_run_services = {
    .version = MEMX_VERSION,
    .describe = memx::run::describe,
    .open = memx::run::open,
    .list = memx::run::list,
    .describe_stand_in = memx::run::describe_stand_in,
    .reopen = memx::run::reopen,
    .read = memx::run::read,
    .map = memx::run::map,
    .has_missed_guard = memx::run::has_missed_guard};
