#include "capsule/build.h"

#include "core/sys/peak_memory.h"
#include "tools/memx-capsule/commands.h"
#include "tools/memx-capsule/interrupts.h"

namespace memx::tool {

Status build(const Options& options, Console& console) {
  MEMX_ASSIGN(Source source, Source::open(options.path, options.links));
  const size_t file_count = source.files.size();
  const std::vector<SkippedFile> skipped = source.skipped;
  catch_interrupts();
  const Result<BuildReport> report = build_capsule(std::move(source), options.output,
                                                   {.existing = options.existing(),
                                                    .effort = options.effort,
                                                    .packed = options.packed,
                                                    .progress = console.progress()});
  MEMX_TRY(suggest_force(report.status()));

  // After the build, where whoever is about to delete the source will see it.
  Json left_out = Json::array();
  for (const SkippedFile& file : skipped) {
    console.warn(fmt::format("skipped {}: {}", file.path, file.reason));
    left_out.push_back({{"path", file.path}, {"reason", file.reason}});
  }
  const double ratio = ratio_of(report->source_size, report->capsule_size);
  console.say("{}: {} tensors, {} from {}, ratio {:.3f}", options.output, report->tensor_count,
              format_size(report->capsule_size), format_size(report->source_size), ratio);
  const Result<uint64_t> peak = sys::peak_memory();
  console.record({{"capsule", options.output},
                  {"capsule_bytes", report->capsule_size},
                  {"source_bytes", report->source_size},
                  {"ratio", ratio},
                  {"tensor_count", report->tensor_count},
                  {"file_count", file_count},
                  {"duplicate_pages", report->duplicate_pages},
                  {"process_peak_bytes", peak.ok() ? Json(*peak) : Json()},
                  {"skipped", left_out}});
  return {};
}

}  // namespace memx::tool
