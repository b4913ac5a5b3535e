#include "tools/memx-capsule/commands.h"
#include "tools/memx-capsule/doctor/checks.h"

namespace memx::tool {
namespace {

const char* name_of(Check::State state) {
  if (state == Check::State::kOk) return "ok";
  return state == Check::State::kMissing ? "missing" : "unneeded";
}

Json report(const Check& check, Console& console) {
  console.say("{:<9}{:<15}{}", name_of(check.state), check.name, check.found);
  if (!check.cost.empty()) console.say("{:>22}  {}", "costs:", check.cost);
  for (const std::string& cure : check.cures) {
    console.say("{:>22}  {}", &cure == &check.cures.front() ? "to get it:" : "or:", cure);
  }
  return Json::object({{"name", check.name},
                       {"state", name_of(check.state)},
                       {"found", check.found},
                       {"cost", check.cost.empty() ? Json() : Json(check.cost)},
                       {"cures", check.cures}});
}

void append(Checks& checks, const Checks& more) {
  checks.insert(checks.end(), more.begin(), more.end());
}

// Starts a pager as an application would.
Result<PagerStats> try_pager(Checks& checks) {
  MEMX_ASSIGN(const Settings settings, Settings::from_environment());
  // The checks say all that its warnings would.
  set_log_level(LogLevel::kError);
  MEMX_ASSIGN(const auto pager, Pager::create(settings));
  MEMX_TRY(check_round_trip(*pager));
  append(checks, check_running(*pager, settings));
  return pager->stats();
}

}  // namespace

Status doctor(const Options&, Console& console) {
  Checks checks = check_userfault();
  append(checks, check_io());
  append(checks, check_memory());
  const Result<PagerStats> running = try_pager(checks);

  std::vector<Json> reports;
  reports.reserve(checks.size());
  for (const Check& check : checks) reports.push_back(report(check, console));
  console.record({{"checks", reports}});
  MEMX_TRY(running.status().in("memx cannot run here"));
  console.say("");
  console.say("memx runs here, using {} and {}", running->fault_backend, running->io_engine);
  console.record({{"fault_backend", running->fault_backend},
                  {"io_engine", running->io_engine},
                  {"budget_bytes", running->budget_bytes}});
  return {};
}

}  // namespace memx::tool
