// Uses memx.h as any application would, so its figures are those that an application gets.
#include <memx.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>

#include "capsule/printable.h"
#include "core/sys/peak_memory.h"
#include "core/units.h"
#include "tools/memx-capsule/command.h"

namespace memx::tool {
namespace {

struct Options {
  std::string path;
  std::string budget;
  unsigned passes = 3;
};

Status call(int error) { return error == 0 ? Status() : Status(error, memx_last_error()); }

/// A damaged page raises SIGBUS in its reader, after the library has logged the cause.
void exit_on_damage(const std::string& path) {
  static std::string message;
  message = fmt::format("memx-capsule: {}: a page is damaged or cannot be read\n", printable(path));
  std::signal(SIGBUS, [](int) {
    // NOLINTNEXTLINE(bugprone-signal-handler): data() and size() only read.
    [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, message.data(), message.size());
    ::_exit(1);
  });
}

void read_every_byte(const memx_tensor_info_t& tensor) {
  const auto* bytes = static_cast<const unsigned char*>(tensor.data);
  unsigned char folded = 0;
  // Unrolled, the vectorised loop keeps up with memory.
#pragma GCC unroll 8
  for (size_t at = 0; at < tensor.size; ++at) folded ^= bytes[at];
  [[maybe_unused]] const volatile unsigned char kept = folded;
}

Result<memx_counters_t> read_counters() {
  memx_counters_t counters{};
  counters.struct_size = sizeof counters;
  MEMX_TRY(call(memx_get_counters(&counters)));
  return counters;
}

Status run_pass(unsigned number, const std::vector<memx_tensor_info_t>& tensors, uint64_t size) {
  MEMX_ASSIGN(const memx_counters_t before, read_counters());
  const auto start = std::chrono::steady_clock::now();
  for (const memx_tensor_info_t& tensor : tensors) read_every_byte(tensor);
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  MEMX_ASSIGN(const memx_counters_t after, read_counters());
  say("pass {:<3} {:.2f} GB/s, {} from disk, {} faults", number,
      size == 0 ? 0 : static_cast<double>(size) / time.count(),
      format_size(after.disk_read_bytes - before.disk_read_bytes), after.faults - before.faults);
  std::fflush(stdout);
  return {};
}

Status scan(const Options& options) {
  if (!options.budget.empty()) {
    MEMX_TRY(call(memx_set("budget", options.budget.c_str())).in(options.path));
  }
  memx_model_t* model = nullptr;
  MEMX_TRY(call(memx_model_open(options.path.c_str(), 0, &model)));
  const std::unique_ptr<memx_model_t, void (*)(memx_model_t*)> closer(model, memx_model_close);
  exit_on_damage(options.path);

  std::vector<memx_tensor_info_t> tensors(memx_model_tensor_count(model));
  uint64_t size = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i].struct_size = sizeof tensors[i];
    MEMX_TRY(call(memx_model_tensor_at(model, i, &tensors[i])));
    size += tensors[i].size;
  }
  MEMX_ASSIGN(const memx_counters_t first, read_counters());
  say("model    {}", options.path);
  say("size     {} in {} tensors", format_size(size), tensors.size());
  say("budget   {}", format_size(first.budget_bytes));
  say("using    {}, {}", first.fault_backend, first.io_engine);
  std::fflush(stdout);

  for (unsigned pass = 0; pass < options.passes; ++pass)
    MEMX_TRY(run_pass(pass + 1, tensors, size));

  MEMX_ASSIGN(const memx_counters_t last, read_counters());
  const Result<uint64_t> peak = sys::peak_memory();
  say("peak     {} in memx, {} in the whole process", format_size(last.peak_used_bytes),
      peak.ok() ? format_size(*peak) : "unknown");
  say("disk     {} read, {} written", format_size(last.disk_read_bytes),
      format_size(last.disk_written_bytes));
  say("faults   {}, stalled for {:.3f} s", last.faults,
      static_cast<double>(last.stall_nanoseconds) / 1e9);
  return {};
}

}  // namespace

Command add_scan(CLI::App& app) {
  const auto options = std::make_shared<Options>();
  CLI::App* parser =
      app.add_subcommand("scan", "Read every tensor through pointers and report speed and memory");
  parser->add_option("FILE", options->path, "A capsule or a safetensors file")->required();
  parser->add_option("--budget", options->budget, "Memory to use, such as 512MiB or 50%")
      ->type_name("SIZE");
  parser->add_option("--passes", options->passes, "How many times to read the model")
      ->type_name("N")
      ->check(CLI::Range(1U, 1'000'000U))
      ->capture_default_str();
  return {parser, [options] { return scan(*options); }};
}

}  // namespace memx::tool
