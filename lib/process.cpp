#include "lib/process.h"

#include <pthread.h>

#include <atomic>
#include <map>
#include <mutex>

#include "core/fork_lock.h"
#include "core/must_finish.h"
#include "core/sys/thread.h"
#include "guard/guard.h"
#include "lib/publisher.h"

namespace memx {
namespace {

/// Keeps two forks apart.
constinit std::mutex fork_mutex;
/// Orders starting, resuming and settings. Taken before any lock of the pager, and held across
/// fork.
constinit std::mutex process_mutex;
constinit std::atomic<Pager*> pager = nullptr;
/// In a forked child: the parent's pager, until it is first needed.
constinit std::atomic<Pager*> dormant = nullptr;
/// In a forked child: why it could not have the parent's pager.
constinit std::atomic<const Status*> loss = nullptr;

constinit std::atomic<bool> wants_guard = false;

/// Guarded by process_mutex. Never destroyed, so that exit handlers can use it.
std::map<std::string, std::string>& overrides() {
  static auto* const values = new std::map<std::string, std::string>;
  return *values;
}

void lose(Pager& inherited, const Status& cause) {
  loss = new Status(fail(ENOTSUP, "this forked process cannot use memx: {}", cause.message()));
  dormant = nullptr;
  log(LogLevel::kError, loss.load()->message());
  inherited.abandon();
}

void resume() {
  const MustFinish must_finish;
  const std::lock_guard lock(process_mutex);
  Pager* inherited = dormant;
  if (inherited == nullptr) return;
  if (const Status resumed = inherited->resume(); !resumed.ok()) return lose(*inherited, resumed);
  // A child does not inherit mlock().
  inherited->unlock_spaces();
  pager = inherited;
  dormant = nullptr;
  start_publisher(*inherited);
}

Pager* forking_pager() { return pager != nullptr ? pager : dormant; }

void before_fork() {
  fork_mutex.lock();
  // First, since calls that are under way need the pager in order to end.
  NoFork::close();
  process_mutex.lock();
  if (Pager* forking = forking_pager()) forking->before_fork();
}

void after_fork_in_parent() {
  if (Pager* forking = forking_pager()) forking->after_fork_in_parent();
  process_mutex.unlock();
  NoFork::reopen();
  fork_mutex.unlock();
}

Status inherit(Pager& inherited) {
  pager = nullptr;
  dormant = &inherited;
  MEMX_TRY(inherited.after_fork_in_child());
  if (!inherited.has_spaces()) return {};
  MEMX_ASSIGN(std::thread sentry, sys::start_thread("memx-sentry", [&inherited] {
                inherited.await_fault();
                // With no NoFork: a fork may be waiting for the very call that has faulted.
                resume();
              }));
  sentry.detach();
  return {};
}

void after_fork_in_child() {
  const MustFinish must_finish;
  if (Pager* inherited = forking_pager()) {
    if (const Status status = inherit(*inherited); !status.ok()) lose(*inherited, status);
  }
  process_mutex.unlock();
  NoFork::reopen();
  fork_mutex.unlock();
}

// Registered at load, so that hooks that are registered later, whose owners may use memx, prepare
// before the pager stops and go on after it has.
const int fork_hooks_error = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

Status check_budget(std::optional<uint64_t> budget) {
  if (!budget || *budget >= kMinimumBudget) return {};
  return fail(EINVAL, "a budget of {} ({} bytes) is below the minimum of {}", format_size(*budget),
              *budget, format_size(kMinimumBudget));
}

Result<std::unique_ptr<Pager>> start() {
  if (fork_hooks_error != 0) return system_failure(fork_hooks_error, "register fork hooks");
  MEMX_ASSIGN(Settings settings, Settings::from_environment());
  for (const auto& [name, value] : overrides()) MEMX_TRY(settings.set(name, value));
  // A budget from a call has been checked already.
  MEMX_TRY(check_budget(settings.budget).in("MEMX_BUDGET"));
  set_log_level(settings.log);
  wants_guard = settings.guard;
  return Pager::create(settings);
}

Status ensure_started() {
  const std::lock_guard lock(process_mutex);
  if (pager != nullptr) return {};
  MEMX_ASSIGN(std::unique_ptr<Pager> started, start());
  pager = started.release();
  start_publisher(*pager);
  return {};
}

Status change_running(Pager& running, const std::string& name, const Settings& wanted) {
  if (name == "budget") return running.set_budget(wanted.budget);
  if (name == "spill_dir") return running.set_spill_directory(wanted.spill_dir);
  if (name == "log") return {};
  return fail(EBUSY,
              "\"{}\" is fixed once memx has started; set it before the first model or allocation",
              name);
}

}  // namespace

Result<Pager*> running_pager() {
  if (dormant != nullptr) resume();
  if (const Status* cause = loss) return *cause;
  return pager.load();
}

Result<Pager*> process_pager() {
  MEMX_ASSIGN(Pager* const running, running_pager());
  if (running == nullptr) MEMX_TRY(ensure_started());
  if (wants_guard) {
    if (const Status status = guard::install(*pager, running_pager); !status.ok()) {
      return fail(status.code(), "{}; MEMX_GUARD=off runs without the guard", status.message());
    }
  }
  return pager.load();
}

bool pager_is_lost() { return !running_pager().ok(); }

Status change_setting(const std::string& name, const std::string& value) {
  Settings wanted;
  MEMX_TRY(wanted.set(name, value));
  MEMX_TRY(check_budget(wanted.budget));

  MEMX_TRY(running_pager().status());
  const std::lock_guard lock(process_mutex);
  if (Pager* const running = pager) {
    MEMX_TRY(change_running(*running, name, wanted));
  } else {
    overrides().insert_or_assign(name, value);
  }
  if (name == "log") set_log_level(wanted.log);
  return {};
}

}  // namespace memx
