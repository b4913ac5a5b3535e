#include "tools/memx-run/report.h"

#include <sys/mman.h>

#include <map>

#include "capsule/printable.h"
#include "lib/run/report.h"
#include "tools/memx-run/environment.h"

namespace memx::launcher {
namespace {

using run::Report;

std::string line(std::string_view label, std::string_view text) {
  return fmt::format("  {:<9}{}\n", label, text);
}

std::string describe_files(std::span<const Report::File> entries) {
  std::map<std::string_view, Report::File> by_name;
  for (const Report::File& entry : entries) {
    Report::File& sum = by_name[entry.name.view()];
    sum = {entry.name, entry.size, sum.mappings + entry.mappings,
           sum.mapped_bytes + entry.mapped_bytes};
  }
  std::string text;
  for (const auto& [name, file] : by_name) {
    const std::string part =
        file.mappings == 1 && file.mapped_bytes >= file.size
            ? ""
            : fmt::format(" ({} in {} mapping{})", format_size(file.mapped_bytes), file.mappings,
                          file.mappings == 1 ? "" : "s");
    text += line("managed", fmt::format("{}, {}{}", printable(name), format_size(file.size), part));
  }
  if (!text.empty()) return text;
  return line("managed", "nothing: no GGUF or safetensors file, and no capsule, was mapped.") +
         line("",
              "Name another kind of file with --model. What is read, not mapped, is not paged.");
}

std::string describe(const Report::Process& process) {
  const uint64_t peak = process.peak_resident_bytes;
  const std::string resident = peak > 0 ? "; the whole process had " + format_size(peak) : "";
  return line("process",
              fmt::format("{} {}, with {}{}", process.pid, printable(process.name.view()),
                          printable(process.fault_backend.view()),
                          process.is_final ? "" : ", as last seen before it ended")) +
         line("peak", fmt::format("{} of a budget of {}{}", format_size(process.peak_used_bytes),
                                  format_size(process.budget_bytes), resident)) +
         line("stalled", fmt::format("{:.2f} s, in {} faults; {} read from disk",
                                     static_cast<double>(process.waiting_nanoseconds) / 1e9,
                                     process.faults, format_size(process.disk_read_bytes)));
}

}  // namespace

Result<sys::File> open_report() {
  auto descriptor =
      sys::Descriptor::from([] { return ::memfd_create(run::kReportName, MFD_CLOEXEC); });
  if (!descriptor.valid() || ::ftruncate(descriptor.get(), sizeof(Report)) != 0) {
    return system_failure(errno, "cannot make a file in memory for the report");
  }
  const std::string path = fmt::format("/proc/{}/fd/{}", ::getpid(), int{descriptor.get()});
  set_variable(run::kReportVariable, path);
  return sys::File(std::move(descriptor), path, false);
}

Result<std::string> read_report(const sys::File& file, const Ending& ending) {
  const auto report = std::make_unique<Report>();
  MEMX_TRY(file.read(0, as_writable_bytes(std::span(report.get(), 1))));
  std::string text = "memx-run report\n" + describe_files(report->files.taken());
  for (const Report::Process& process : report->processes.taken()) text += describe(process);
  if (report->files.asked > report->files.entries.size() ||
      report->processes.asked > report->processes.entries.size()) {
    text += line("", "There were more files or processes than the report has room for.");
  }
  return text + line("in all", fmt::format("{:.2f} s, with a peak RSS of {} in the largest process",
                                           std::chrono::duration<double>(ending.duration).count(),
                                           format_size(ending.peak_resident_bytes)));
}

}  // namespace memx::launcher
