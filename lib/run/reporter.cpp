#include "lib/run/reporter.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <filesystem>
#include <map>
#include <mutex>

#include "core/fork_lock.h"
#include "core/log.h"
#include "core/sys/peak_memory.h"
#include "core/sys/thread.h"
#include "lib/process.h"
#include "lib/publisher.h"
#include "lib/run/report.h"

namespace memx::run {
namespace {

Report* open_report() {
  const char* path = std::getenv(kReportVariable);
  if (path == nullptr) return nullptr;
  // The launcher may have gone, and another process may have its number.
  std::error_code gone;
  const bool is_report =
      std::filesystem::read_symlink(path, gone) == fmt::format("/memfd:{} (deleted)", kReportName);
  const auto file = is_report ? sys::Descriptor::open(path, O_RDWR) : sys::Descriptor();
  void* report =
      ::mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED, file.unchecked(), 0);
  if (report != MAP_FAILED) return static_cast<Report*>(report);
  log(LogLevel::kWarning, fmt::format("process {} cannot reach memx-run, whose report will lack it",
                                      sys::process_id()));
  return nullptr;
}

/// Thread-safe inside a NoFork.
class Reporter {
 public:
  explicit Reporter(Report& report) : report_(report) {}

  void count(const Contents& file, size_t size) {
    const std::lock_guard lock(mutex_);
    follow_fork();
    const auto [known, is_new] = files_.try_emplace(file.name);
    if (is_new) known->second = report_.files.take();
    Report::File* entry = known->second;
    if (entry == nullptr) return;
    *entry = {watch::Text<256>(file.name), file.size, entry->mappings + 1,
              entry->mapped_bytes + size};
  }

  void update(const PagerStats& stats, bool is_final) {
    const Result<uint64_t> resident = sys::peak_memory();
    const std::lock_guard lock(mutex_);
    follow_fork();
    if (process_ == nullptr || process_->is_final) return;
    *process_ = {.pid = static_cast<uint64_t>(pid_),
                 .name = watch::Text<16>(program_invocation_short_name),
                 .fault_backend = watch::Text<16>(stats.fault_backend),
                 .budget_bytes = std::max(stats.budget_bytes, process_->budget_bytes),
                 .peak_used_bytes = stats.peak_used_bytes,
                 .peak_resident_bytes = resident.ok() ? *resident : 0,
                 .disk_read_bytes = stats.disk_read_bytes,
                 .faults = stats.faults,
                 .waiting_nanoseconds = stats.waiting_nanoseconds,
                 .is_final = is_final};
  }

  bool has_entry() {
    const std::lock_guard lock(mutex_);
    return pid_ == sys::process_id();
  }

 private:
  void follow_fork() {
    if (pid_ == sys::process_id()) return;
    pid_ = sys::process_id();
    process_ = report_.processes.take();
    files_.clear();
  }

  Report& report_;
  std::mutex mutex_;
  pid_t pid_ = 0;
  /// Null where the report is full.
  Report::Process* process_ = nullptr;
  std::map<std::string, Report::File*> files_;
};

/// Never destroyed.
constinit Reporter* reporter = nullptr;

void report_exit() {
  const NoFork no_fork;
  // A forked child that has not used its parent's pager must not start it for this.
  if (!reporter->has_entry()) return;
  if (const Result<Pager*> pager = running_pager(); pager.ok()) {
    reporter->update((*pager)->stats(), true);
  }
}

void start() {
  Report* report = open_report();
  if (report == nullptr) return;
  reporter = new Reporter(*report);
  share_figures_with([](const PagerStats& stats) { reporter->update(stats, false); });
  std::atexit(report_exit);
}

}  // namespace

void report_mapping(const Pager& pager, const Contents& file, size_t size) {
  static std::once_flag started;
  std::call_once(started, start);
  if (reporter == nullptr) return;
  reporter->count(file, size);
  reporter->update(pager.stats(), false);
}

}  // namespace memx::run
