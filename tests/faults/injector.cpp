#include "tests/faults/injector.h"

#include <execinfo.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <span>

namespace memx::test {
namespace {

const Fault no_fault;
constinit const Fault* the_fault = &no_fault;
constinit Ledger* the_ledger = nullptr;
constinit std::atomic<int> spared = 1;

void note(const Site& site) {
  Ledger& book = *the_ledger;
  while (book.writing.exchange(true)) ::sched_yield();
  const auto known = std::span(book.seen).first(book.seen_count);
  const size_t index = std::ranges::find(known, site, &Ledger::Seen::site) - known.begin();
  book.seen.at(index).site = site;
  ++book.seen[index].count;
  book.seen_count = std::max(book.seen_count, index + 1);
  book.writing = false;
}

}  // namespace

bool is_exhaustive() {
  static const bool wanted = std::getenv("MEMX_TEST_EXHAUSTIVE") != nullptr;
  return wanted;
}

void inject(const Fault& fault, Ledger& ledger) {
  // The first backtrace loads a library.
  void* caller = nullptr;
  ::backtrace(&caller, 1);
  the_fault = &fault;
  the_ledger = &ledger;
  --spared;
}

const Fault& injected() { return *the_fault; }
Ledger& ledger() { return *the_ledger; }

int intercept(const Call& call) {
  if (spared > 0) return 0;
  const Fault& fault = *the_fault;
  if (fault.site.call != nullptr && fault.site.call != &call) return 0;
  if (the_ledger->struck) return fault.lasting ? fault.error : 0;

  // This function and the wrapper come first; for an allocation, two of operator new follow.
  constexpr int kOwnFrames = 2;
  const int depth = (is_exhaustive() ? 4 : 2) + (call.kind == Call::Kind::kAllocation ? 1 : 0);
  std::array<void*, 16> frames{};
  ::backtrace(frames.data(), kOwnFrames + depth);
  Site site{&call};
  std::copy_n(&frames[kOwnFrames], depth, site.callers.begin());

  if (fault.site.call == nullptr) {
    note(site);
    return 0;
  }
  if (fault.site != site && fault.site != Site{&call}) return 0;
  if (the_ledger->arrivals++ != fault.skip) return 0;
  the_ledger->struck = true;
  if (fault.action) fault.action();
  return fault.error;
}

Spared::Spared() { ++spared; }
Spared::~Spared() { --spared; }

}  // namespace memx::test
