#include <algorithm>
#include <filesystem>

#include "core/host/memory_facts.h"
#include "tools/memx-capsule/commands.h"
#include "tools/memx-capsule/interrupts.h"
#include "tools/memx-capsule/plan/product_forecast.h"
#include "tools/memx-capsule/plan/sample.h"
#include "uffd/memory/spill/directories.h"
#include "uffd/pager.h"

namespace memx::tool {
namespace {

// Under this, a capsule saves too little to be worth a second copy of the model.
constexpr double kLeastUsefulRatio = 1.05;

struct Findings {
  uint64_t source_size = 0;
  uint64_t capsule_size = 0;
  /// Absent if the model is a capsule.
  std::optional<Sample> sample;
  uint64_t budget = 0;
  /// What the default budget would be now.
  uint64_t affordable = 0;
  bool fits = false;
  double seconds_in_plain_memory = 0;
  Forecast from_capsule;
  std::optional<Forecast> from_source;
  /// For a model of BF16 matrices.
  std::optional<Forecast> multiplied;

  double ratio() const { return ratio_of(source_size, capsule_size); }
  bool compression_helps() const { return ratio() >= kLeastUsefulRatio; }
};

Result<Settings> settings_for(const Options& options, uint64_t by_default) {
  MEMX_ASSIGN(Settings settings, Settings::from_environment());
  if (!options.budget.empty()) MEMX_TRY(settings.set("budget", options.budget));
  const uint64_t budget = settings.budget.value_or(by_default);
  if (budget < kMinimumBudget) {
    return fail(EINVAL, "a budget of {} ({} bytes) is below the minimum of {}", format_size(budget),
                budget, format_size(kMinimumBudget));
  }
  settings.budget = budget;
  set_log_level(settings.log);
  return settings;
}

// Beside the source first, since that is the disk that a capsule is likely to be read from.
std::vector<std::string> folders_for_sample(const Source& source, const Settings& settings) {
  std::vector<std::string> folders = spill_directories(settings.spill_dir);
  std::error_code error;
  // Weights are often links to a larger disk than the one with the config.
  const auto largest = std::ranges::max_element(
      source.files, {}, [](const SourceFile& file) { return file.stamp.size; });
  const auto file = std::filesystem::canonical(largest->location, error);
  if (!error) folders.insert(folders.begin(), file.parent_path());
  return folders;
}

Result<Findings> investigate(const Options& options, Console& console) {
  Findings found;
  MEMX_ASSIGN(const MemoryFacts facts, MemoryProbe().read());
  found.affordable = default_budget(facts, 0);
  MEMX_ASSIGN(const Settings settings, settings_for(options, found.affordable));
  found.budget = settings.budget.value_or(0);

  MEMX_ASSIGN(const std::unique_ptr<Image> model, open_image(options.path));
  catch_interrupts();
  console.exit_on_damage(options.path);
  const Image* packed = model.get();
  if (const auto* capsule = dynamic_cast<const Capsule*>(packed)) {
    for (const StoredFile& file : capsule->files()) found.source_size += file.size();
    if (found.source_size == 0) found.source_size = capsule->page_count() * kPageSize;
    found.capsule_size = capsule->file_size();
  } else {
    MEMX_ASSIGN(const Source source, Source::open(options.path, options.links));
    MEMX_ASSIGN(Sample sample,
                take_sample(source, {options.effort, options.packed},
                            folders_for_sample(source, settings), console.progress()));
    found.source_size = source.size();
    found.capsule_size = sample.capsule_size;
    // A sample of a source that is nearly all other files may have none of the tensors' pages.
    if (sample.pages->page_count() > 0) packed = sample.pages.get();
    found.sample = std::move(sample);
  }

  MEMX_ASSIGN(const Forecaster forecaster,
              Forecaster::create(*model, settings, found.affordable / 2, console.progress()));
  found.fits = forecaster.fits();
  found.seconds_in_plain_memory = forecaster.seconds_in_plain_memory();
  MEMX_ASSIGN(found.from_capsule, forecaster.forecast(*packed, "timing the capsule"));
  if (found.sample) {
    MEMX_ASSIGN(found.from_source, forecaster.forecast(*model, "timing the source"));
  }
  if (const uint64_t matrices = multipliable_bytes(*model); matrices > 0) {
    MEMX_ASSIGN(found.multiplied, forecast_products(*packed, matrices, settings,
                                                    found.affordable / 2, console.progress()));
  }
  MEMX_TRY(check_interrupts());
  return found;
}

std::vector<std::string> advice_for(const Findings& found) {
  std::vector<std::string> advice;
  if (found.fits) {
    advice.push_back(fmt::format("the model fits in the budget, so plain mmap would do as well{}",
                                 found.multiplied ? ", unless memx multiplies it" : ""));
  }
  if (!found.compression_helps()) {
    advice.push_back(fmt::format(
        "compression will not help: the data is dense already, as in most quantised models{}",
        found.sample ? "; memx can page from the source as it is" : ""));
    const Forecast& split = found.from_capsule;
    if (!found.fits && split.on_disk >= 9 * (split.resident + split.pooled)) {
      advice.emplace_back(
          "nearly all of it is read on every pass, so plain mmap would read about as much");
    }
  }
  if (found.budget > found.affordable) {
    advice.push_back(fmt::format("this machine can spare only {} now, and memx would keep to that",
                                 format_size(found.affordable)));
  }
  return advice;
}

void print(const Options& options, const Findings& found, Console& console) {
  const Forecast& split = found.from_capsule;
  const uint64_t size = std::max<uint64_t>(split.resident + split.pooled + split.on_disk, 1);
  const auto share = [&](uint64_t bytes) {
    return fmt::format("{} ({:.0f}%)", format_size(bytes), 100 * ratio_of(bytes, size));
  };
  console.say("source   {}, {}", options.path, format_size(found.source_size));
  console.say("ratio    {:.3f}, a capsule of {}{}", found.ratio(), format_size(found.capsule_size),
              found.sample ? ", judging by " + format_size(found.sample->sampled) : "");
  console.say("budget   {}", format_size(found.budget));
  console.say("resident {}", share(split.resident));
  console.say("pool     {}{}", share(split.pooled),
              split.pooled > 0 ? ", compressed to " + format_size(split.pool_size) : "");
  console.say("disk     {}", share(split.on_disk));
  console.say("pass     {} from a capsule{}", format_duration(split.seconds),
              found.sample && !found.fits ? " in " + found.sample->folder : "");
  if (found.from_source) {
    console.say("         {} from the source as it is",
                format_duration(found.from_source->seconds));
  }
  console.say("         {} in plain memory", format_duration(found.seconds_in_plain_memory));
  if (const std::optional<Forecast>& product = found.multiplied) {
    console.say("multiply {} a pass, with {} in {} of memory and {} from the disk",
                format_duration(product->seconds), format_size(product->pooled),
                format_size(product->pool_size), format_size(product->on_disk));
  }
}

}  // namespace

Status plan(const Options& options, Console& console) {
  MEMX_ASSIGN(const Findings found, investigate(options, console));
  print(options, found, console);
  const std::vector<std::string> advice = advice_for(found);
  for (const std::string& line : advice) console.say("advice   {}", line);
  const Forecast& split = found.from_capsule;
  const std::optional<Forecast>& product = found.multiplied;
  console.record(
      {{"source", options.path},
       {"source_bytes", found.source_size},
       {"capsule_bytes", found.capsule_size},
       {"ratio", found.ratio()},
       {"budget_bytes", found.budget},
       {"resident_bytes", split.resident},
       {"pool_bytes", split.pooled},
       {"pool_stored_bytes", split.pool_size},
       {"disk_bytes", split.on_disk},
       {"pass_seconds", split.seconds},
       {"source_pass_seconds", found.from_source ? Json(found.from_source->seconds) : Json()},
       {"memory_pass_seconds", found.seconds_in_plain_memory},
       {"multiply_pass_seconds", product ? Json(product->seconds) : Json()},
       {"multiply_pool_bytes", product ? Json(product->pooled) : Json()},
       {"multiply_pool_stored_bytes", product ? Json(product->pool_size) : Json()},
       {"multiply_disk_bytes", product ? Json(product->on_disk) : Json()},
       {"fits", found.fits},
       {"compression_helps", found.compression_helps()},
       {"advice", advice}});
  return {};
}

}  // namespace memx::tool
