#include "tools/memx-capsule/plan/forecast.h"

#include <algorithm>

#include "capsule/capsule.h"
#include "capsule/page_reader.h"
#include "capsule/tensor.h"
#include "core/host/cores.h"
#include "tools/memx-capsule/pass.h"
#include "tools/memx-capsule/plan/scale_model.h"
#include "uffd/pager.h"
#include "uffd/policy/index_share.h"
#include "uffd/policy/shares.h"
#include "uffd/table/frame.h"

namespace memx::tool {
namespace {

// Far more than a processor's caches hold, and quick to fill.
constexpr uint64_t kMostTrialMemory = 512 * kMiB;

double real(uint64_t count) { return static_cast<double>(count); }
uint64_t whole(double count) { return static_cast<uint64_t>(count); }

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double time_pass(Bytes bytes) {
  const Stopwatch watch;
  read_every_byte(bytes);
  return watch.seconds();
}

size_t decoders_under(uint64_t budget) {
  return std::min<size_t>(decoders_for(budget), usable_cores());
}

Shares shares_for(uint64_t budget, uint64_t frames) {
  return divide_budget({.available = left_after(budget, pager_overhead(budget, frames)),
                        .readers = 1,
                        .models = frames * kFrameSize});
}

// In plain bytes a second, one read at a time. Good enough to size a trial.
Result<double> rough_disk_rate(const Image& pages) {
  constexpr uint64_t kFrames = 16;
  const ScaleModel spread(pages, kFrames);
  PageReader reader(spread);
  std::vector<std::byte> frame(kFrameSize);
  const Stopwatch watch;
  uint64_t done = 0;
  for (; done < kFrames && (done < 2 || watch.seconds() < 0.2); ++done) {
    MEMX_TRY(reader.read({done * kPagesPerFrame, kPagesPerFrame}, frame));
  }
  return real(done * kFrameSize) / watch.seconds();
}

}  // namespace

uint64_t pager_overhead(uint64_t budget, uint64_t frames) {
  return decoders_under(budget) * kFrameSize + frames * sizeof(Frame) +
         std::min(format::index_size(frames * kPagesPerFrame), index_share(budget));
}

Forecaster::Forecaster(const Image& model, Settings settings, uint64_t spare_memory,
                       Progress progress)
    : settings_(std::move(settings)),
      budget_(settings_.budget.value_or(kMinimumBudget)),
      spare_memory_(std::clamp(spare_memory, kMinimumBudget, kMostTrialMemory)),
      progress_(std::move(progress)),
      frames_(divide_up(model.page_count(), kPagesPerFrame)) {
  for (const Tensor& tensor : model.tensors()) tensor_bytes_ += tensor.size;
  // An exported capsule may describe no tensors.
  if (tensor_bytes_ == 0) tensor_bytes_ = model.page_count() * kPageSize;
  const Shares shares = shares_for(left_after(budget_, footprint_of(model.tensors())), frames_);
  kept_frames_ = shares.kept_frames;
  ring_ = shares.ring;
}

Result<Forecaster> Forecaster::create(const Image& model, const Settings& settings,
                                      uint64_t spare_memory, Progress progress) {
  Forecaster made(model, settings, spare_memory, std::move(progress));
  const uint64_t size = std::min(
      {std::max<uint64_t>(made.frames_, 1) * kFrameSize, made.budget_, made.spare_memory_});
  MEMX_ASSIGN(const sys::Mapping memory, sys::Mapping::create(size, kFrameSize));
  sys::use_huge_pages(memory.bytes(), true);
  // Untouched, every page would be the one page of zeros.
  std::ranges::fill(memory.bytes(), std::byte{1});
  std::vector<double> times(7);
  std::ranges::generate(times, [&] { return time_pass(memory.bytes()); });
  made.seconds_per_frame_ = median(times) * kFrameSize / real(size);
  return made;
}

Forecaster::Trial Forecaster::choose_trial(double disk_rate) const {
  constexpr double kSecondsPerPass = 0.3;
  const Trial quick = scale_down(disk_rate * kSecondsPerPass);
  // The pager gives a small budget fewer decoders, and few missing frames a shorter ring. Either
  // would make the trial slower than the real thing.
  const bool is_alike = decoders_under(quick.budget) == decoders_under(budget_) &&
                        shares_for(quick.budget, quick.frames).ring >= ring_;
  return is_alike ? quick : scale_down(2 * disk_rate * kSecondsPerPass);
}

Forecaster::Trial Forecaster::scale_down(double bytes_per_pass) const {
  const double most_missing = std::clamp(bytes_per_pass, 64.0 * kMiB, 2.0 * kGiB);
  const double scale = std::min(most_missing / real((frames_ - kept_frames_) * kFrameSize),
                                real(spare_memory_) / real(kept_frames_ * kFrameSize + 1));
  if (scale >= 1) return {.frames = frames_, .budget = budget_};

  // The ring's room is not scaled, because that decides how far ahead the pager reads.
  const uint64_t in_use = whole(real(kept_frames_) * scale) * kFrameSize + ring_;
  constexpr uint64_t kFewestMissing = 8;
  const uint64_t frames =
      std::max(whole(real(frames_) * scale), divide_up(in_use, kFrameSize) + kFewestMissing);
  return {.frames = frames,
          .budget = std::clamp(in_use + pager_overhead(in_use, frames), kMinimumBudget, budget_)};
}

Status Forecaster::run(const Image& pages, std::string_view stage, Trial& trial) const {
  Settings settings = settings_;
  settings.budget = trial.budget;
  MEMX_ASSIGN(const auto pager, Pager::create(settings));
  MEMX_ASSIGN(const auto space,
              pager->map_image(std::make_unique<ScaleModel>(pages, trial.frames), false));

  // The first pass loads, the second shows the order, and the third fills the pool.
  constexpr uint64_t kSettling = 3;
  constexpr uint64_t kFewest = kSettling + 3;
  constexpr uint64_t kMost = kSettling + 31;
  constexpr double kSecondsAllowed = 1.5;
  const Bytes bytes(space->data(), trial.frames * kFrameSize);
  std::vector<double> times;
  const Stopwatch watch;
  for (uint64_t pass = 1; pass <= kMost; ++pass) {
    const double seconds = time_pass(bytes);
    if (pass > kSettling) times.push_back(seconds);
    const uint64_t planned =
        std::clamp(whole(kSecondsAllowed * real(pass) / watch.seconds()), kFewest, kMost);
    MEMX_TRY(progress_(stage, pass * bytes.size(), planned * bytes.size()));
    if (pass >= planned) break;
  }
  trial.seconds = median(times);
  const StoredSummary pool = space->summarize({0, trial.frames * kPagesPerFrame});
  trial.pooled = pool.pages * kPageSize;
  trial.pool_size = pool.bytes;
  return {};
}

Result<Forecast> Forecaster::forecast(const Image& pages, std::string_view stage) const {
  if (fits()) return Forecast{.resident = tensor_bytes_, .seconds = seconds_in_plain_memory()};
  // The first direct read of a file that has just been downloaded waits for it to be written back.
  MEMX_ASSIGN(const double first_rate, rough_disk_rate(pages));
  MEMX_ASSIGN(const double second_rate, rough_disk_rate(pages));
  Trial trial = choose_trial(std::max(first_rate, second_rate));
  MEMX_TRY(run(pages, stage, trial));

  // What missing frames cost, in time and in pool, grows with their number.
  const uint64_t kept_in_trial = shares_for(trial.budget, trial.frames).kept_frames;
  const double scale = real(frames_ - kept_frames_) /
                       real(std::max<uint64_t>(left_after(trial.frames, kept_in_trial), 1));
  const double delay = std::max(0.0, trial.seconds - seconds_per_frame_ * real(trial.frames));
  const uint64_t kept = std::min(kept_frames_ * kFrameSize, tensor_bytes_);

  Forecast result;
  result.seconds = seconds_in_plain_memory() + delay * scale;
  result.pool_size = std::min(whole(real(trial.pool_size) * scale), kept);
  result.resident = kept - result.pool_size;
  const double pool_ratio = real(trial.pooled) / real(std::max<uint64_t>(trial.pool_size, 1));
  result.pooled =
      std::min(whole(real(result.pool_size) * pool_ratio), tensor_bytes_ - result.resident);
  result.on_disk = tensor_bytes_ - result.resident - result.pooled;
  return result;
}

}  // namespace memx::tool
