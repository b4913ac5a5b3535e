#include "lib/process.h"

#include <pthread.h>

#include <atomic>
#include <map>
#include <mutex>

namespace memx {
namespace {

/// Orders starting, settings and fork. Taken before any lock of the pager.
constinit std::mutex process_mutex;
constinit std::atomic<Pager*> pager = nullptr;
constinit std::atomic<bool> left_in_parent = false;

/// Guarded by process_mutex. Never destroyed, so that exit handlers can use it.
std::map<std::string, std::string>& overrides() {
  static auto* const values = new std::map<std::string, std::string>;
  return *values;
}

void before_fork() {
  process_mutex.lock();
  if (Pager* running = pager) running->before_fork();
}

void after_fork_in_parent() {
  if (Pager* running = pager) running->after_fork_in_parent();
  process_mutex.unlock();
}

void after_fork_in_child() {
  if (Pager* inherited = pager.exchange(nullptr)) {
    inherited->after_fork_in_child();
    left_in_parent = true;
  }
  process_mutex.unlock();
}

// Registered at load: no fork can then copy a locked process_mutex, and hooks that are registered
// later, whose owners may call memx, prepare before the pager stops.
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
  return Pager::create(settings);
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
  if (!left_in_parent) return pager.load();
  return fail(ENOTSUP,
              "this process was forked after memx had started, and memx stayed in the parent; "
              "fork before the first model or allocation, or start workers with exec or spawn");
}

Result<Pager*> process_pager() {
  MEMX_ASSIGN(Pager* const running, running_pager());
  if (running != nullptr) return running;
  const std::lock_guard lock(process_mutex);
  if (pager == nullptr) {
    MEMX_ASSIGN(std::unique_ptr<Pager> started, start());
    pager = started.release();
  }
  return pager.load();
}

bool pager_left_in_parent() { return left_in_parent; }

Status change_setting(const std::string& name, const std::string& value) {
  Settings wanted;
  MEMX_TRY(wanted.set(name, value));
  MEMX_TRY(check_budget(wanted.budget));

  const std::lock_guard lock(process_mutex);
  MEMX_ASSIGN(Pager* const running, running_pager());
  if (running != nullptr) {
    MEMX_TRY(change_running(*running, name, wanted));
  } else {
    overrides().insert_or_assign(name, value);
  }
  if (name == "log") set_log_level(wanted.log);
  return {};
}

}  // namespace memx
