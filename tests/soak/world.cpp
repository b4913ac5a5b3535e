#include "tests/soak/world.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "capsule/build.h"
#include "tests/soak/audit.h"
#include "tests/support/weights.h"

namespace memx::soak {
namespace {

constexpr size_t kSharedModelSize = 36 * kMiB + 6;
constexpr size_t kWritableModelSize = 9 * kMiB + 2;

std::vector<std::byte> make_palette(Random& random) {
  std::vector<std::byte> palette = test::bf16_weights(kLongestRange, random());
  const std::vector<std::byte> noise = test::random_bytes(3 * kMiB, random());
  palette.insert(palette.end(), noise.begin(), noise.end());
  palette.resize(palette.size() + kMiB);
  for (size_t i = 0; i < kMiB; ++i) palette.push_back(std::byte("soak and rinse "[i % 15]));
  for (size_t i = 0; i < kMiB; ++i) palette.push_back(std::byte(i / 32 >> 8 * (i % 2)));
  return palette;
}

/// A capsule and a safetensors file, whose tensor is bf16_weights(size, 0).
std::vector<std::string> write_models(const std::string& name, size_t size) {
  const std::string source = name + ".safetensors", capsule = name + ".memx";
  test::write_generated_model(source, {{"weights", size}});
  const Status built = build_capsule(source, capsule).status();
  if (!built.ok()) throw std::runtime_error(std::string(built.message()));
  return {capsule, source};
}

}  // namespace

World::World(Random& random)
    : palette(make_palette(random)), weights(test::bf16_weights(kSharedModelSize, 0)) {
  test::write_file(dir / "palette", palette);
  palette_file = sys::Descriptor(::open((dir / "palette").c_str(), O_RDONLY | O_CLOEXEC));

  const std::vector<std::string> shared = write_models(dir / "shared", kSharedModelSize);
  const std::vector<std::string> writable = write_models(dir / "writable", kWritableModelSize);
  neighbours.emplace(std::vector{shared[0], shared[1], writable[0], writable[1]}, weights,
                     random());

  shared_model = model_block(shared, weights, 0);
  shared_model->renew(random);
  require(memx_runtime_context_create("soak", &context), "context_create");
  blocks.push_back(
      model_block(writable, Bytes(weights).first(kWritableModelSize), MEMX_MODEL_WRITABLE));
  // The small ones share frames, so that threads meet there.
  for (const auto& [count, capacity] : {std::pair{8, 12 * kMiB}, {8, 2 * kMiB}, {8, 100 * kKiB}}) {
    for (int i = 0; i < count; ++i) blocks.push_back(heap_block(context, capacity));
  }
  for (const auto& block : blocks) block->renew(random);
}

void World::compare_all(Pulse& pulse, const char* activity) const {
  const auto compare = [&](const Block& block) {
    pulse.begin(activity);
    block.compare_whole(activity);
  };
  for (const auto& block : blocks) compare(*block);
  compare(*shared_model);
  memx_audit();
}

void World::put_to_sleep() const {
  for (const auto& block : blocks) {
    if (block->is_live()) block->sleep(block->whole(), MEMX_SLEEP_DISK);
  }
  shared_model->sleep(shared_model->whole(), MEMX_SLEEP_DISK);
  require(memx_runtime_trim(0, nullptr), "trim");
}

void World::free_all() const {
  shared_model->free();
  for (const auto& block : blocks) block->free();
  require(memx_runtime_seal_flush(nullptr), "seal_flush");
  require(memx_runtime_trim(0, nullptr), "trim");
  require(memx_runtime_context_destroy(context), "context_destroy");
  memx_audit();
  const memx_counters_t left = counters();
  if (left.managed_bytes + left.resident_bytes + left.pool_bytes + left.spilled_bytes > 0) {
    Ledger::get().report_error(fmt::format(
        "with everything freed, these bytes are left: {} managed, {} resident, {} pool, {} spilled",
        left.managed_bytes, left.resident_bytes, left.pool_bytes, left.spilled_bytes));
  }
}

memx_counters_t counters() {
  memx_counters_t values{};
  values.struct_size = sizeof values;
  require(memx_get_counters(&values), "memx_get_counters");
  return values;
}

}  // namespace memx::soak
