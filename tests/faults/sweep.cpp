#include "tests/faults/sweep.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <memx_runtime.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <filesystem>
#include <map>
#include <set>

#include "core/sys/thread.h"
#include "tests/faults/steps.h"
#include "tests/support/scratch_dir.h"

namespace memx::test {
namespace {

struct Setup {
  const char* backend;
  const char* engine;
};

constexpr unsigned kWatchdogSeconds = 60;

/// One child, from its start to its end.
class Case {
 public:
  /// `clean` is the ledger of a run without a fault, if there has been one.
  Case(const Scenario& scenario, Setup setup, Fault its_fault, const Ledger* clean = nullptr)
      : fault(std::move(its_fault)),
        ledger(*static_cast<Ledger*>(::mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE,
                                            MAP_SHARED | MAP_ANONYMOUS, -1, 0))),
        scenario_(scenario) {
    ledger.descriptors = clean != nullptr ? clean->descriptors : SIZE_MAX;
    ledger.threads = clean != nullptr ? clean->threads : SIZE_MAX;
    for (const char* name : {"work", "spill"}) std::filesystem::create_directory(dir_ / name);
    if (scenario.prepare) scenario.prepare(dir_ / "work");
    std::fflush(nullptr);
    child = ::fork();
    if (child == 0) run(setup);
  }
  Case(const Case&) = delete;
  ~Case() { ::munmap(&ledger, sizeof ledger); }

  void ended(int status) {
    outcome = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    const std::vector<std::byte> bytes = read_file(dir_ / "log");
    log.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (scenario_.inspect) scenario_.inspect(dir_ / "work");
  }

  void wait() {
    int status = 0;
    EXPECT_EQ(::waitpid(child, &status, 0), child);
    ended(status);
  }

  bool logged(std::string_view words) const { return log.find(words) != std::string::npos; }

  const Fault fault;
  Ledger& ledger;
  pid_t child = 0;
  int outcome = 0;
  std::string log;

 private:
  [[noreturn]] void run(Setup setup) {
    ::alarm(kWatchdogSeconds);
    const rlimit no_core{};
    ::setrlimit(RLIMIT_CORE, &no_core);
    ::dup2(::creat((dir_ / "log").c_str(), 0600), STDERR_FILENO);
    std::filesystem::current_path(dir_ / "work");
    ::setenv("MEMX_FAULTS", setup.backend, 1);
    ::setenv("MEMX_IO", setup.engine, 1);
    ::setenv("MEMX_SPILL_DIR", (dir_ / "spill").c_str(), 1);
    ::setenv("MEMX_BUDGET", "16MiB", 1);
    ::setenv("MEMX_THREADS", "2", 1);
    ::unsetenv("MEMX_LOG");
    mapped_bytes = 0;
    inject(fault, ledger);
    scenario_.run();
    take_stock(scenario_.uses_pager);
    ::_exit(0);
  }

  const Scenario& scenario_;
  const ScratchDir dir_;
};

bool is_available(Setup setup) {
  const Scenario start{[] { ::_exit(memx_runtime_init()); }};
  Case trial(start, setup, {});
  trial.wait();
  return trial.outcome == 0;
}

std::vector<Setup> setups_for(const Scenario& scenario) {
  static const std::vector<Setup> available = [] {
    std::vector<Setup> all{{"uffd-move", "uring"},
                           {"signal", "pread"},
                           {"uffd-copy", "pread"},
                           {"signal-copy", "uring"}};
    for (Setup& setup : all) {
      if (!is_available(setup)) setup.engine = "pread";
    }
    std::erase_if(all, [](Setup setup) {
      if (is_available(setup)) return false;
      fmt::print("skipping {}, which is not available here\n", setup.backend);
      return true;
    });
    return all;
  }();
  return scenario.uses_pager ? available : std::vector<Setup>{{"auto", "auto"}};
}

/// The addresses are for addr2line.
std::string describe(const Fault& fault, Setup setup) {
  std::string text = fmt::format("{} and {}: {} gives \"{}\" {}, at call {} from", setup.backend,
                                 setup.engine, fault.site.call->name,
                                 fault.error == kShort ? "less" : std::strerror(fault.error),
                                 fault.lasting ? "from then on" : "once", fault.skip + 1);
  for (void* caller : fault.site.callers) {
    Dl_info place{};
    if (caller == nullptr || ::dladdr(caller, &place) == 0) break;
    text += fmt::format(" {}+{:#x}", std::filesystem::path(place.dli_fname).filename().string(),
                        static_cast<char*>(caller) - static_cast<char*>(place.dli_fbase) - 1);
  }
  return text;
}

/// Which of a site's calls to try, as the numbers of those before them.
std::set<uint32_t> skips_for(const Ledger::Seen& seen) {
  if (!is_exhaustive()) return {0};
  return {0, seen.count / 2, seen.count - 1};
}

using Planner = std::function<void(const Ledger::Seen&, std::vector<Fault>&)>;
using Judge = std::function<bool(const Case&)>;

void sweep(const Scenario& scenario, const Planner& plan, const Judge& may_end_so) {
  std::map<std::string, size_t> tally;
  size_t struck = 0;
  for (const Setup setup : setups_for(scenario)) {
    Case clean(scenario, setup, {});
    clean.wait();
    ASSERT_EQ(clean.outcome, 0) << setup.backend << ", without a fault:\n" << clean.log;
    std::vector<Fault> faults;
    for (const Ledger::Seen& seen : std::span(clean.ledger.seen).first(clean.ledger.seen_count)) {
      plan(seen, faults);
    }

    // Much of a case is waiting for the disk.
    const size_t at_once = std::min(2 * sys::allowed_cores(), 16U);
    std::map<pid_t, std::unique_ptr<Case>> running;
    for (auto next = faults.begin(); next != faults.end() || !running.empty();) {
      if (next != faults.end() && running.size() < at_once) {
        auto started = std::make_unique<Case>(scenario, setup, *next++, &clean.ledger);
        ASSERT_GT(started->child, 0) << "cannot fork";
        running[started->child] = std::move(started);
        continue;
      }
      int status = 0;
      const std::unique_ptr<Case> done = std::move(running.extract(::wait(&status)).mapped());
      SCOPED_TRACE(describe(done->fault, setup));
      done->ended(status);
      EXPECT_TRUE(done->outcome == 0 || may_end_so(*done))
          << (done->outcome == -SIGALRM ? "a hang" : fmt::format("it ended with {}", done->outcome))
          << "\n"
          << done->log;
      if (done->ledger.child_was_lost) {
        EXPECT_TRUE(done->logged("this forked process cannot use memx")) << done->log;
      }

      struck += done->ledger.struck ? 1 : 0;
      const bool refused = done->ledger.refusals > 0 || done->ledger.child_was_lost;
      ++tally[!done->ledger.struck ? "not reached again"
              : done->outcome < 0  ? ::strsignal(-done->outcome)
              : refused            ? "a named error"
                                   : "no error"];
    }
  }
  EXPECT_GT(struck, 0U);
  for (const auto& [what, count] : tally) fmt::print("{:6} {}\n", count, what);
}

}  // namespace

void Faults::SetUp() {
  if (MEMX_CAN_INJECT == 0) GTEST_SKIP() << "sanitizers replace malloc and mmap themselves";
}

void Faults::fail_each_call(const Scenario& scenario) {
  static std::set<Site> tried;
  // An engine's transfers have the same site whoever wants them.
  std::set<Site> tried_here;
  const auto plan = [&](const Ledger::Seen& seen, std::vector<Fault>& faults) {
    const Call& call = *seen.site.call;
    std::set<Site>& known = call.kind == Call::Kind::kTransfer ? tried_here : tried;
    if (!known.insert(seen.site).second && !is_exhaustive()) return;
    // Allocations are most of the sites, and those next to each other unwind in much the same way.
    const bool may_last =
        is_exhaustive() || call.kind != Call::Kind::kAllocation || known.size() % 3 == 0;
    for (const bool harmless : {false, true}) {
      for (const int error : harmless ? call.harmless : call.errors) {
        if (error == 0) break;
        for (const uint32_t skip : skips_for(seen)) {
          faults.push_back({seen.site, skip, error, harmless, false});
          if (may_last && error != EINTR)
            faults.push_back({seen.site, skip, error, harmless, true});
        }
      }
    }
  };
  sweep(scenario, plan, [](const Case& done) {
    const Fault& fault = done.fault;
    if (!fault.lasting || fault.harmless || done.logged("internal error")) return false;
    const bool named = names_error(done.log, fault.error);
    if (done.outcome == -SIGBUS) return named && done.logged("SIGBUS for the page");
    return done.outcome == -SIGABRT && named && !done.logged("terminate");
  });
}

void Faults::interrupt_each_call(const Scenario& scenario, const std::function<void()>& action,
                                 int signal) {
  std::set<Site> tried;
  const auto plan = [&](const Ledger::Seen& seen, std::vector<Fault>& faults) {
    if (seen.site.call->kind == Call::Kind::kAllocation) return;
    if (!tried.insert(seen.site).second && !is_exhaustive()) return;
    constexpr uint32_t kMostRepeats = 8;
    const uint32_t step = 1 + (seen.count - 1) / (is_exhaustive() ? kMostRepeats : 2);
    for (uint32_t skip = 0; skip < seen.count; skip += step) {
      faults.push_back({.site = seen.site, .skip = skip, .action = action});
    }
  };
  sweep(scenario, plan, [signal](const Case& done) {
    return done.outcome == -signal && (signal != SIGBUS || done.logged("SIGBUS for the page"));
  });
}

Faults::Ending Faults::run_with(const Scenario& scenario, const Fault& fault, const char* backend) {
  Case only(scenario, {backend, "auto"}, fault);
  only.wait();
  return {only.outcome, only.log};
}

}  // namespace memx::test
