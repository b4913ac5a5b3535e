#include "tools/memx-capsule/plan/product_forecast.h"

#include <algorithm>
#include <cmath>

#include "capsule/tensor.h"
#include "core/multiply/multiplier.h"
#include "lib/include/memx.h"
#include "tools/memx-capsule/pass.h"
#include "tools/memx-capsule/plan/scale_model.h"
#include "uffd/page_lease.h"
#include "uffd/pager.h"
#include "uffd/policy/product_shares.h"

namespace memx::tool {
namespace {

using multiply::Bf16;

// More than a processor's caches hold, and enough for the pager to choose a form.
constexpr uint64_t kMostFrames = 160;

size_t places_under(uint64_t budget, uint64_t frames) {
  const uint64_t available =
      left_after(budget, pager_overhead(budget, frames) + kMostCacheGaps / 2);
  return share_out_for_products({.frames = frames}, {.available = available}).places;
}

/// The least budget that gives a smaller model as large a share of places.
uint64_t scaled_budget(uint64_t budget, uint64_t frames, uint64_t trial_frames) {
  const uint64_t places = places_under(budget, frames);
  // What fits must do so with a margin.
  const uint64_t wanted = places >= frames ? trial_frames + 8 : places * trial_frames / frames;
  uint64_t scaled = kMinimumBudget;
  while (scaled < budget && places_under(scaled, trial_frames) < wanted) scaled += kMiB / 2;
  return std::min(scaled, budget);
}

/// Takes the frame for a matrix.
Status multiply_frame(const Space& space, uint64_t frame, Decoder& decoder) {
  constexpr size_t kColumns = 2048;
  constexpr size_t kRows = kFrameSize / sizeof(Bf16) / kColumns;
  constexpr Bf16 kOne = 0x3F80;
  const std::vector<Bf16> vector(kColumns, kOne);
  std::vector<Bf16> out(kRows);
  // Another order runs in portable code.
  const bool has_pairs = memx_order_is_fast(MEMX_ORDER_PAIRS) != 0;
  multiply::Multiplier multiplier(
      {.rows = kRows,
       .columns = kColumns,
       .vectors = vector.data(),
       .vector_count = 1,
       .out = out.data(),
       .out_stride = kRows,
       .order = has_pairs ? multiply::Order::kPairs : multiply::Order::kLanes},
      0, decoder);
  // All pages may share it, since the results are not looked at.
  std::vector<std::byte> scratch(kPageSize);
  const PageRange matrix{frame * kPagesPerFrame, kPagesPerFrame};
  for (uint64_t page = matrix.first; page < matrix.end();) {
    MEMX_ASSIGN(const PageLease lease, space.lease(matrix.from(page), matrix));
    std::vector<EncodedPage> pages;
    for (; page < lease.pages().end(); ++page) {
      MEMX_ASSIGN(pages.emplace_back(), lease.page(page, PageOut(scratch)));
    }
    MEMX_TRY(multiplier.take(pages));
  }
  return {};
}

}  // namespace

uint64_t multipliable_bytes(const Image& model) {
  uint64_t matrices = 0;
  for (const Tensor& tensor : model.tensors()) {
    if (element_of(tensor.dtype) == Element::kBf16 && tensor.shape.size() == 2)
      matrices += tensor.size;
  }
  return 2 * matrices > model.page_count() * kPageSize ? matrices : 0;
}

Result<Forecast> forecast_products(const Image& pages, uint64_t size, Settings settings,
                                   uint64_t spare_memory, const Progress& progress) {
  const uint64_t frames = divide_up(size, kFrameSize);
  const uint64_t trial_frames =
      std::min({frames, kMostFrames, std::max(spare_memory, kMinimumBudget) / kFrameSize});
  if (trial_frames < frames) {
    settings.budget = scaled_budget(settings.budget.value_or(kMinimumBudget), frames, trial_frames);
  }
  MEMX_ASSIGN(const auto pager, Pager::create(settings));
  MEMX_ASSIGN(const auto space,
              pager->map_image(std::make_unique<ScaleModel>(pages, trial_frames, "BF16"), false));

  // The first pass packs, and the next two fill the places that are left.
  constexpr uint64_t kSettling = 3;
  constexpr uint64_t kPasses = kSettling + 5;
  const uint64_t trial_size = trial_frames * kFrameSize;
  Decoder decoder;
  std::vector<double> times;
  for (uint64_t pass = 1; pass <= kPasses; ++pass) {
    const Stopwatch watch;
    for (uint64_t frame = 0; frame < trial_frames; ++frame) {
      MEMX_TRY(multiply_frame(*space, frame, decoder));
    }
    if (pass > kSettling) times.push_back(watch.seconds());
    MEMX_TRY(progress("timing the multiply", pass * trial_size, kPasses * trial_size));
  }
  std::ranges::sort(times);

  const double scale = static_cast<double>(size) / static_cast<double>(trial_size);
  const auto scaled = [&](uint64_t bytes) {
    return static_cast<uint64_t>(std::llround(static_cast<double>(bytes) * scale));
  };
  const StoredSummary pool = space->summarize({0, trial_frames * kPagesPerFrame});
  const uint64_t pooled = std::min(scaled(pool.pages * kPageSize), size);
  return Forecast{.pooled = pooled,
                  .on_disk = size - pooled,
                  .pool_size = scaled(pool.bytes),
                  .seconds = times[times.size() / 2] * scale};
}

}  // namespace memx::tool
