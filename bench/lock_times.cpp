#include "bench/lock_times.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "core/check.h"

namespace memx::bench {
namespace {

using Steady = std::chrono::steady_clock;

struct Account {
  std::atomic<uintptr_t> begin, size;
  std::atomic<int64_t> nanoseconds;
  std::atomic<uint64_t> turns;
};

struct Hold {
  const pthread_mutex_t* mutex;
  Steady::time_point since;
};

/// The last is for all other mutexes.
constinit std::array<Account, 16> accounts{};
constinit std::atomic<bool> timing = false;
constinit thread_local std::array<Hold, 8> holds{};
std::vector<std::string> names;

Account& account_of(const pthread_mutex_t* mutex) {
  for (Account& account : accounts) {
    if (reinterpret_cast<uintptr_t>(mutex) - account.begin < account.size) return account;
  }
  return accounts.back();
}

void note_taken(const pthread_mutex_t* mutex) {
  if (!timing) return;
  auto* const free = std::ranges::find(holds, nullptr, &Hold::mutex);
  MEMX_CHECK(free != holds.end());
  *free = {mutex, Steady::now()};
}

/// Calls `release` once the time has been read, and before it is counted.
template <class Release>
int with_hold_ended(const pthread_mutex_t* mutex, Release release) {
  auto* const hold = std::ranges::find(holds, mutex, &Hold::mutex);
  if (hold == holds.end()) return release();
  const std::chrono::nanoseconds held = Steady::now() - std::exchange(*hold, {}).since;
  const int result = release();
  Account& account = account_of(mutex);
  account.nanoseconds += held.count();
  ++account.turns;
  return result;
}

template <class Wait>
int with_hold_paused(const pthread_mutex_t* mutex, Wait wait) {
  with_hold_ended(mutex, [] { return 0; });
  const int result = wait();
  note_taken(mutex);
  return result;
}

template <class Function>
Function* next_definition(const char* name) {
  // On x86-64, dlsym may find the condition variables of before 2003.
  void* found = ::dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
  return reinterpret_cast<Function*>(found != nullptr ? found : ::dlsym(RTLD_NEXT, name));
}

}  // namespace

void start_timing_locks(const std::vector<LockOwner>& owners) {
  MEMX_CHECK(owners.size() < accounts.size());
  names.clear();
  for (size_t i = 0; i < accounts.size(); ++i) {
    const Bytes memory = i < owners.size() ? owners[i].memory : Bytes();
    accounts[i].begin = reinterpret_cast<uintptr_t>(memory.data());
    accounts[i].size = memory.size();
    accounts[i].nanoseconds = 0;
    accounts[i].turns = 0;
  }
  for (const LockOwner& owner : owners) names.push_back(owner.name);
  timing = true;
}

std::vector<LockTime> stop_timing_locks() {
  timing = false;
  std::vector<LockTime> times;
  const auto report = [&](const std::string& name, const Account& account) {
    times.push_back({name, std::chrono::nanoseconds(account.nanoseconds), account.turns});
  };
  for (size_t i = 0; i < names.size(); ++i) report(names[i], accounts[i]);
  report("others", accounts.back());
  return times;
}

}  // namespace memx::bench

#define MEMX_NEXT(name) \
  static auto* const next = memx::bench::next_definition<decltype(name)>(#name)

// The attributes of the C library's declarations do not matter to a pointer.
#pragma GCC diagnostic ignored "-Wignored-attributes"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  MEMX_NEXT(pthread_mutex_lock);
  const int result = next(mutex);
  memx::bench::note_taken(mutex);
  return result;
}

int pthread_mutex_unlock(pthread_mutex_t* mutex) noexcept {
  MEMX_NEXT(pthread_mutex_unlock);
  return memx::bench::with_hold_ended(mutex, [&] { return next(mutex); });
}

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  MEMX_NEXT(pthread_cond_wait);
  return memx::bench::with_hold_paused(mutex, [&] { return next(condition, mutex); });
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const timespec* until) {
  MEMX_NEXT(pthread_cond_clockwait);
  return memx::bench::with_hold_paused(mutex, [&] { return next(condition, mutex, clock, until); });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
