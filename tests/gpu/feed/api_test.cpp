// memx/gpu_model.h, through the shared library.
#include <sys/wait.h>

#include "memx_runtime.h"
#include "tests/gpu/decode/fake_kernel.h"
#include "tests/gpu/fake/fake_cuda.h"
#include "tests/lib/fixtures.h"
#include "tests/support/fork_skips.h"

namespace memx::test {
namespace {

struct Unbind {
  void operator()(memx_vbar_feed_t* feed) const { memx_vbar_unbind(feed); }
};
using Bound = std::unique_ptr<memx_vbar_feed_t, Unbind>;

class FeedCalls : public testing::Test {
 protected:
  void SetUp() override {
    fake_cuda::reset({.memory_bytes = 64 * kMiB, .granularity = 64 * kKiB});
    fake_cuda_add_decode_kernel();
    std::vector<GeneratedTensor> tensors;
    tensors.reserve(12);
    for (size_t i = 0; i < 12; ++i) tensors.push_back({fmt::format("layers.{}.w", i), kSize});
    write_generated_model(dir / "model.safetensors", tensors);
    must(build_capsule(dir / "model.safetensors", path));
    model = open_model(path);
    options.vram_budget = "3MiB";
  }
  void TearDown() override {
    EXPECT_OK(call(memx_gpu_trim(0)));
    EXPECT_EQ(counters().pinned_bytes, 0U);
    EXPECT_EQ(fake_cuda::used_bytes(0), 0U);
    EXPECT_THAT(fake_cuda::take_violations(), testing::IsEmpty());
  }

  Bound bind() {
    memx_vbar_feed_t* feed = nullptr;
    EXPECT_OK(call(memx_vbar_bind(model.get(), &options, &feed)));
    return Bound(feed);
  }

  static std::vector<std::byte> read(const Bound& feed, size_t tensor) {
    std::vector<std::byte> bytes(kSize);
    uint64_t address = 0;
    EXPECT_OK(call(memx_vbar_acquire(feed.get(), tensor, 1, nullptr, &address)));
    EXPECT_OK(call(memx_gpu_download(0, bytes.data(), address, kSize)));
    EXPECT_OK(call(memx_vbar_release(feed.get(), tensor, 1, nullptr)));
    return bytes;
  }
  static void pass(const Bound& feed) {
    for (size_t i = 0; i < 12; ++i) EXPECT_TRUE(same(read(feed, i), bf16_weights(kSize, i))) << i;
  }
  static memx_vbar_feed_stats_t stats(const Bound& feed) {
    auto values = sized<memx_vbar_feed_stats_t>();
    EXPECT_OK(call(memx_vbar_get_feed_stats(feed.get(), &values)));
    return values;
  }

  static constexpr size_t kSize = 400'002;
  ScratchDir dir;
  std::string path = dir / "model.memx";
  OpenModel model;
  memx_vbar_bind_options_t options = sized<memx_vbar_bind_options_t>();
};

TEST_F(FeedCalls, PagesAModelInsideBothBudgets) {
  const Bound feed = bind();
  pass(feed);
  pass(feed);
  const memx_vbar_feed_stats_t seen = stats(feed);
  EXPECT_EQ(seen.tensor_bytes, 12 * kSize);
  EXPECT_GT(seen.resident_bytes, 0U);
  EXPECT_GT(seen.temporary_bytes, 0U);
  EXPECT_LE(fake_cuda::used_bytes(0), 3 * kMiB);
  EXPECT_GT(seen.pool_bytes, 0U);
  EXPECT_GT(counters().pinned_bytes, seen.pool_bytes);
  EXPECT_EQ(seen.sent_bytes < seen.delivered_bytes, seen.has_kernel == 1);

  EXPECT_OK(call(memx_vbar_sleep(feed.get(), MEMX_SLEEP_DISK)));
  EXPECT_EQ(stats(feed).resident_bytes + stats(feed).pool_bytes, 0U);
  EXPECT_OK(call(memx_vbar_wake(feed.get())));
  EXPECT_GT(stats(feed).resident_bytes, 0U);
  EXPECT_OK(call(memx_vbar_release_captured(feed.get())));
  pass(feed);
}

TEST_F(FeedCalls, FollowsItsOptions) {
  options.flags = MEMX_VBAR_CPU_DECODE | MEMX_VBAR_NO_POOL;
  options.vram_budget = "5%";
  options.page_bytes = kMiB;
  const Bound feed = bind();
  pass(feed);
  EXPECT_EQ(stats(feed).has_kernel + stats(feed).pool_bytes, 0U);
  EXPECT_THAT(stats(feed).resident_bytes, testing::AnyOf(kMiB, 2 * kMiB));
}

TEST_F(FeedCalls, OnlyABindThatSucceedsChangesTheBudget) {
  const auto budget = [] {
    auto info = sized<memx_gpu_info_t>();
    EXPECT_OK(call(memx_gpu_get_info(0, &info)));
    return info.budget_bytes;
  };
  ASSERT_OK(call(memx_gpu_set_budget(0, 9 * kMiB)));
  memx_vbar_feed_t* handle = nullptr;
  options.page_bytes = 5;
  EXPECT_THAT(call(memx_vbar_bind(model.get(), &options, &handle)), FailsWith(EINVAL, "multiple"));
  EXPECT_EQ(budget(), 9 * kMiB);

  options.page_bytes = 0;
  const Bound feed = bind();
  EXPECT_EQ(budget(), 3 * kMiB);
}

TEST_F(FeedCalls, ThePrioritizedFeedGetsTheMemory) {
  options.vram_budget = "7MiB";
  const Bound older = bind();
  const Bound newer = bind();
  EXPECT_OK(call(memx_vbar_prioritize_feed(older.get())));
  for (const Bound* feed : {&newer, &older, &newer, &older}) pass(*feed);
  EXPECT_GT(stats(older).resident_bytes, 2 * stats(newer).resident_bytes);
}

TEST_F(FeedCalls, BindsTensorsOfAModelOfTheRuntimeAndOfOrdinaryMemory) {
  const std::vector<std::byte> ordinary = bf16_weights(kSize, 20);
  void* managed = nullptr;
  ASSERT_OK(call(memx_ram_alloc(kSize, MEMX_RAM_MANAGED, &managed)));
  std::memcpy(managed, bf16_weights(kSize, 21).data(), kSize);
  ASSERT_OK(call(memx_sleep(managed, kSize, MEMX_SLEEP_POOL)));
  std::array<memx_vbar_source_t, 3> sources{
      {{model.get(), tensor_bytes(model, "layers.5.w").data(), kSize, "BF16"},
       {nullptr, ordinary.data(), kSize, nullptr},
       {nullptr, managed, kSize, "BF16"}}};
  memx_vbar_feed_t* handle = nullptr;
  ASSERT_OK(call(memx_vbar_bind_tensors(sources.data(), sources.size(), &options, &handle)));
  Bound feed(handle);
  const uint64_t faults = counters().faults;
  EXPECT_TRUE(same(read(feed, 0), bf16_weights(kSize, 5)));
  EXPECT_TRUE(same(read(feed, 1), ordinary));
  EXPECT_TRUE(same(read(feed, 2), bf16_weights(kSize, 21)));
  EXPECT_EQ(counters().faults, faults);

  sources[2].size = kGiB;
  EXPECT_THAT(call(memx_vbar_bind_tensors(sources.data(), 3, &options, &handle)),
              FailsWith(EINVAL, "tensor 2"));
  sources[0].data = ordinary.data();
  EXPECT_THAT(call(memx_vbar_bind_tensors(sources.data(), 1, &options, &handle)),
              FailsWith(EINVAL, "not inside this model"));
  EXPECT_EQ(handle, nullptr);
  feed.reset();
  EXPECT_OK(call(memx_ram_free(managed)));
}

TEST_F(FeedCalls, AManagedBlockFromBeforeAShutdownIsStillManaged) {
  void* managed = nullptr;
  ASSERT_OK(call(memx_ram_alloc(kSize, MEMX_RAM_MANAGED, &managed)));
  std::memcpy(managed, bf16_weights(kSize, 21).data(), kSize);
  ASSERT_OK(call(memx_sleep(managed, kSize, MEMX_SLEEP_POOL)));
  memx_runtime_shutdown();
  memx_vbar_source_t source{nullptr, managed, 2 * kSize, "BF16"};
  memx_vbar_feed_t* handle = nullptr;
  EXPECT_THAT(call(memx_vbar_bind_tensors(&source, 1, &options, &handle)),
              FailsWith(EINVAL, "not inside one allocation"));

  source.size = kSize;
  ASSERT_OK(call(memx_vbar_bind_tensors(&source, 1, &options, &handle)));
  const uint64_t faults = counters().faults;
  EXPECT_TRUE(same(read(Bound(handle), 0), bf16_weights(kSize, 21)));
  EXPECT_EQ(counters().faults, faults);
  EXPECT_OK(call(memx_ram_free(managed)));
}

TEST_F(FeedCalls, SendsSlicesOnlyOfWhatIsOffloaded) {
  std::vector<uint32_t> counts(12, 4);
  options.slice_counts = counts.data();
  memx_vbar_feed_t* handle = nullptr;
  EXPECT_THAT(call(memx_vbar_bind(model.get(), &options, &handle)),
              FailsWith(EINVAL, "400002 bytes are not 4 equal slices"));
  counts.assign(12, 3);
  const Bound feed = bind();
  pass(feed);
  const uint64_t before = stats(feed).delivered_bytes;
  const uint32_t middle = 1;
  size_t offloaded = 0;
  for (size_t i = 0; i < 12; ++i) {
    uint64_t address = 0;
    int code = memx_vbar_acquire_slices(feed.get(), i, 1, nullptr, 0, nullptr, &address);
    offloaded += code == EAGAIN ? 1 : 0;
    if (code == EAGAIN)
      code = memx_vbar_acquire_slices(feed.get(), i, 1, &middle, 1, nullptr, &address);
    ASSERT_OK(call(code));
    std::vector<std::byte> bytes(kSize / 3);
    EXPECT_OK(call(memx_gpu_download(0, bytes.data(), address + kSize / 3, kSize / 3)));
    EXPECT_EQ(std::memcmp(bytes.data(), &bf16_weights(kSize, i)[kSize / 3], kSize / 3), 0) << i;
    EXPECT_OK(call(memx_vbar_release(feed.get(), i, 1, nullptr)));
  }
  EXPECT_THAT(offloaded, testing::AllOf(testing::Gt(0U), testing::Lt(12U)));
  EXPECT_LT(stats(feed).delivered_bytes - before, offloaded * kSize / 2);
}

TEST_F(FeedCalls, RefusesBadArgumentsAndNamesTheFile) {
  memx_vbar_feed_t* handle = nullptr;
  const auto bind_with = [&](auto change) {
    memx_vbar_bind_options_t changed = options;
    change(changed);
    return call(memx_vbar_bind(model.get(), &changed, &handle));
  };
  EXPECT_THAT(bind_with([](auto& o) { o.struct_size = 0; }), FailsWith(EINVAL, "struct_size"));
  EXPECT_THAT(bind_with([](auto& o) { o.flags = 8; }), FailsWith(EINVAL, "flags 0x8"));
  EXPECT_THAT(bind_with([](auto& o) { o.device = 7; }), FailsWith(ENODEV, path));
  EXPECT_THAT(bind_with([](auto& o) { o.page_bytes = 5; }), FailsWith(EINVAL, "multiple"));
  EXPECT_THAT(bind_with([](auto& o) { o.vram_budget = "a"; }), FailsWith(EINVAL, "vram_budget"));
  EXPECT_THAT(bind_with([](auto& o) { o.vram_budget = "0"; }), FailsWith(EINVAL, "100%"));
  EXPECT_THAT(call(memx_vbar_bind(nullptr, nullptr, &handle)), FailsWith(EINVAL, "`model`"));
  EXPECT_THAT(call(memx_vbar_bind(model.get(), nullptr, nullptr)), FailsWith(EINVAL, "`out`"));
  EXPECT_THAT(call(memx_vbar_bind_tensors(nullptr, 1, nullptr, &handle)), FailsWith(EINVAL, ""));
  EXPECT_THAT(call(memx_vbar_wake(nullptr)), FailsWith(EINVAL, "`feed`"));
  memx_vbar_unbind(nullptr);

  const Bound feed = bind();
  std::array<uint64_t, 12> addresses{};
  EXPECT_THAT(call(memx_vbar_acquire(feed.get(), 0, 1, nullptr, nullptr)), FailsWith(EINVAL, ""));
  EXPECT_THAT(call(memx_vbar_acquire(feed.get(), 12, 1, nullptr, addresses.data())),
              FailsWith(ERANGE, path));
  EXPECT_THAT(call(memx_vbar_acquire(feed.get(), 0, 12, nullptr, addresses.data())),
              FailsWith(ENOMEM, path));
  EXPECT_THAT(call(memx_vbar_sleep(feed.get(), 9)), FailsWith(EINVAL, "depth"));
  EXPECT_THAT(call(memx_vbar_get_feed_stats(feed.get(), nullptr)), FailsWith(EINVAL, "`stats`"));
}

TEST_F(FeedCalls, PyTorchsAllocatorTakesRoomFromWeightsAndGivesItBack) {
  options.vram_budget = "6MiB";
  const Bound feed = bind();
  pass(feed);
  const uint64_t all_resident = stats(feed).resident_bytes;
  void* activations = memx_gpu_torch_alloc(3 * kMiB, 0, nullptr);
  ASSERT_NE(activations, nullptr);
  EXPECT_LE(stats(feed).resident_bytes, 3 * kMiB);
  pass(feed);
  EXPECT_EQ(memx_gpu_torch_alloc(4 * kMiB, 0, nullptr), nullptr);
  EXPECT_THAT(memx_last_error(), testing::HasSubstr("budget"));

  memx_gpu_torch_free(activations, 3 * kMiB, 0, nullptr);
  memx_gpu_torch_free(nullptr, 0, 0, nullptr);
  for (int round = 0; round < 12; ++round) pass(feed);
  EXPECT_EQ(stats(feed).resident_bytes, all_resident);
  EXPECT_EQ(stats(feed).temporary_bytes, 0U);
}

TEST_F(FeedCalls, AForkedChildIsRefusedAndLeavesTheFeedAlone) {
  SKIP_FORK_UNDER_TSAN();
  const Bound feed = bind();
  pass(feed);
  const pid_t child = fork();
  if (child == 0) {
    uint64_t address = 0;
    const int code = memx_vbar_acquire(feed.get(), 0, 1, nullptr, &address);
    memx_vbar_unbind(feed.get());
    _exit(code);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), ENOTSUP);
  pass(feed);
}

}  // namespace
}  // namespace memx::test
