// Uses memx.h as any application would, so its figures are those that an application gets.
#include <memx.h>

#include <cstdio>

#include "core/sys/peak_memory.h"
#include "tools/memx-capsule/commands.h"
#include "tools/memx-capsule/pass.h"

namespace memx::tool {
namespace {

Status call(int error) { return error == 0 ? Status() : Status(error, memx_last_error()); }

Result<memx_counters_t> read_counters() {
  memx_counters_t counters{};
  counters.struct_size = sizeof counters;
  MEMX_TRY(call(memx_get_counters(&counters)));
  return counters;
}

Result<Json> run_pass(unsigned number, const std::vector<Bytes>& tensors, uint64_t size,
                      Console& console) {
  MEMX_ASSIGN(const memx_counters_t before, read_counters());
  const Stopwatch watch;
  for (const Bytes tensor : tensors) read_every_byte(tensor);
  const double seconds = watch.seconds();
  MEMX_ASSIGN(const memx_counters_t after, read_counters());
  const uint64_t from_disk = after.disk_read_bytes - before.disk_read_bytes;
  const uint64_t faults = after.faults - before.faults;
  console.say("pass {:<3} {:.2f} GB/s, {} from disk, {} faults", number,
              size == 0 ? 0 : static_cast<double>(size) / seconds / 1e9, format_size(from_disk),
              faults);
  std::fflush(stdout);
  return Json::object({{"seconds", seconds}, {"disk_read_bytes", from_disk}, {"faults", faults}});
}

Status report_totals(Console& console) {
  MEMX_ASSIGN(const memx_counters_t last, read_counters());
  const Result<uint64_t> peak = sys::peak_memory();
  const double stalled = static_cast<double>(last.stall_nanoseconds) / 1e9;
  console.say("peak     {} in memx, {} in the whole process", format_size(last.peak_used_bytes),
              peak.ok() ? format_size(*peak) : "unknown");
  console.say("disk     {} read, {} written", format_size(last.disk_read_bytes),
              format_size(last.disk_written_bytes));
  console.say("faults   {}, stalled for {:.3f} s", last.faults, stalled);
  console.record({{"peak_bytes", last.peak_used_bytes},
                  {"process_peak_bytes", peak.ok() ? Json(*peak) : Json()},
                  {"disk_read_bytes", last.disk_read_bytes},
                  {"disk_written_bytes", last.disk_written_bytes},
                  {"faults", last.faults},
                  {"stall_seconds", stalled}});
  return {};
}

}  // namespace

Status scan(const Options& options, Console& console) {
  if (!options.budget.empty()) {
    MEMX_TRY(call(memx_set("budget", options.budget.c_str())).in(options.path));
  }
  memx_model_t* model = nullptr;
  MEMX_TRY(call(memx_model_open(options.path.c_str(), 0, &model)));
  const std::unique_ptr<memx_model_t, void (*)(memx_model_t*)> closer(model, memx_model_close);
  console.exit_on_damage(options.path);

  std::vector<Bytes> tensors;
  uint64_t size = 0;
  for (size_t i = 0; i < memx_model_tensor_count(model); ++i) {
    memx_tensor_info_t tensor{};
    tensor.struct_size = sizeof tensor;
    MEMX_TRY(call(memx_model_tensor_at(model, i, &tensor)));
    tensors.emplace_back(static_cast<const std::byte*>(tensor.data), tensor.size);
    size += tensor.size;
  }
  MEMX_ASSIGN(const memx_counters_t first, read_counters());
  console.say("model    {}", options.path);
  console.say("size     {} in {} tensors", format_size(size), tensors.size());
  console.say("budget   {}", format_size(first.budget_bytes));
  console.say("using    {}, {}", first.fault_backend, first.io_engine);
  std::fflush(stdout);

  std::vector<Json> passes;
  for (unsigned pass = 0; pass < options.passes; ++pass) {
    MEMX_ASSIGN(passes.emplace_back(), run_pass(pass + 1, tensors, size, console));
  }
  console.record({{"model", options.path},
                  {"tensor_bytes", size},
                  {"tensor_count", tensors.size()},
                  {"budget_bytes", first.budget_bytes},
                  {"fault_backend", first.fault_backend},
                  {"io_engine", first.io_engine},
                  {"passes", passes}});
  return report_totals(console);
}

}  // namespace memx::tool
