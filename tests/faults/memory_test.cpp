// Models and allocations, with each call failing in turn.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "tests/faults/samples.h"
#include "tests/faults/sweep.h"

namespace memx::test {
namespace {

TEST_F(Faults, WhileStartingAndChangingSettings) {
  fail_each_call({[] {
    // It gives -1, not an errno.
    ATTEMPT(-memx_runtime_init());
    ATTEMPT(memx_set_budget(32 * kMiB));
    ATTEMPT(memx_set("spill_dir", "../spill"));
    memx_runtime_stats_t stats{};
    ATTEMPT(memx_runtime_get_stats(&stats));
  }});
}

TEST_F(Faults, WhileMultiplying) {
  const SampleModel& sample = small_model();
  const std::vector<uint16_t> vector(1000, 0x3F80);
  std::vector<uint16_t> expected(sample.bytes.size() / 2 / vector.size());
  std::vector<uint16_t> out(expected.size());
  memx_product_t product{sizeof product, sample.bytes.data(), out.size(),
                         vector.size(),  vector.data(),       1,
                         nullptr,        expected.data(),     MEMX_ORDER_LANES};
  ASSERT_EQ(memx_multiply(&product, 0, product.rows), 0);
  fail_each_call({[&] {
    const OpenSample open(sample.capsule);
    product.matrix = open.data;
    product.out = out.data();
    ATTEMPT(memx_model_multiply(open.model, &product, 0, product.rows));
    require_bytes(out.data(), std::as_bytes(std::span(expected)));
  }});
}

TEST_F(Faults, WhileUsingACapsule) {
  const SampleModel& sample = small_model();
  std::vector<std::byte> copy(sample.bytes.size());
  fail_each_call({[&] {
    const OpenSample open(sample.capsule);
    const char* json = nullptr;
    ATTEMPT(memx_model_metadata(open.model, &json));
    ATTEMPT(memx_model_copy(open.model, open.data, open.size, copy.data()));
    require_bytes(copy.data(), sample.bytes);
    require_bytes(open.data, sample.bytes);
    ATTEMPT(memx_model_sleep(open.model, MEMX_SLEEP_POOL));
    ATTEMPT(memx_model_wake(open.model));
    ATTEMPT(memx_model_sleep(open.model, MEMX_SLEEP_DISK));
    ATTEMPT(memx_model_prefetch(open.model, open.data, kPageSize));
    ATTEMPT(memx_model_hold(open.model, open.data, open.size));
    require_bytes(open.data, sample.bytes);
    ATTEMPT(memx_model_release(open.model, open.data, open.size));
  }});
}

TEST_F(Faults, WhileChangingAModelFromAFolder) {
  const SampleModel& sample = small_model();
  const ScratchDir folder;
  std::filesystem::copy(sample.source, folder.path());
  write_file(folder / "config.json", R"({"model_type": "sample"})");
  std::vector<std::byte> changed = sample.bytes;
  changed[kPageSize] = ~changed[kPageSize];
  fail_each_call({[&] {
    const OpenSample open(folder.path(), MEMX_MODEL_WRITABLE);
    std::array<char, 13> start{};
    ATTEMPT(memx_model_read_file(open.model, "config.json", 0, start.size(), start.data()));
    require_bytes(start.data(), std::as_bytes(std::span(R"({"model_type")", start.size())));
    static_cast<std::byte*>(open.data)[kPageSize] = changed[kPageSize];
    ATTEMPT(memx_model_sleep(open.model, MEMX_SLEEP_DISK));
    require_bytes(open.data, changed);
  }});
}

TEST_F(Faults, WhileSpillingAnAllocationAndReadingItBack) {
  const Bytes bytes = small_model().bytes;
  fail_each_call({[&] {
    memx_runtime_context_t* context = new_context();
    std::byte* data = new_tensor(context, bytes);
    ATTEMPT(memx_context_sleep(context, MEMX_SLEEP_DISK));
    require_bytes(data, bytes);
    ATTEMPT(memx_sleep(data, bytes.size(), MEMX_SLEEP_POOL));
    ATTEMPT(memx_hold(data, bytes.size()));
    require_bytes(data, bytes);
    ATTEMPT(memx_release(data, bytes.size()));
    memx_runtime_context_free(context, data);
    ATTEMPT(memx_runtime_context_destroy(context));
  }});
}

TEST_F(Faults, WhileSealingPinningAndResizing) {
  const Bytes bytes = Bytes(small_model().bytes).first(12 * kPageSize);
  fail_each_call({[&] {
    memx_runtime_context_t* context = new_context();
    void* data = new_tensor(context, bytes);
    ATTEMPT(memx_runtime_context_seal_range_async(context, data, 0, bytes.size()));
    ATTEMPT(memx_runtime_seal_flush(nullptr));
    ATTEMPT(memx_runtime_context_ws_advance(context, data, 0, 2 * kPageSize, kPageSize, 0));
    ATTEMPT(
        memx_runtime_context_recompress_range(context, data, 4 * kPageSize, kPageSize, nullptr));
    void* moved = attempt_allocation(
        [&] { return memx_runtime_context_realloc(context, data, 2 * bytes.size()); });
    ATTEMPT(memx_runtime_compact(nullptr));
    require_bytes(moved, bytes);
    memx_runtime_context_free(context, moved);
    ATTEMPT(memx_runtime_context_destroy(context));
  }});
}

TEST_F(Faults, WhileReadingAndWritingMoreThanTheBudget) {
  const SampleModel sample(18 * kMiB);
  fail_each_call({[&] {
    memx_runtime_context_t* context = new_context();
    const OpenSample open(sample.capsule);
    std::byte* data = new_tensor(context, {static_cast<std::byte*>(open.data), open.size});
    require_bytes(data, sample.bytes);
    require_bytes(open.data, sample.bytes);
  }});
}

/// A child that could not take the pager over gets SIGSEGV; any other end of it is passed on.
void wait_for(pid_t child) {
  int status = 0;
  require(::waitpid(child, &status, 0) == child, "no child");
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV) {
    ledger().child_was_lost = true;
  } else if (WIFSIGNALED(status)) {
    std::raise(WTERMSIG(status));
  } else {
    require(WEXITSTATUS(status) == 0, "the child failed");
  }
}

TEST_F(Faults, WhileForking) {
  const SampleModel& sample = small_model();
  const Bytes bytes = Bytes(sample.bytes).first(8 * kPageSize);
  fail_each_call({[&] {
    const OpenSample open(sample.capsule);
    memx_runtime_context_t* context = new_context();
    std::byte* spilled = new_tensor(context, bytes);
    ATTEMPT(memx_context_sleep(context, MEMX_SLEEP_DISK));
    std::byte* resident = new_tensor(context, bytes);
    const auto check_all = [&] {
      for (const void* data : std::array<void*, 3>{open.data, spilled, resident})
        require_bytes(data, bytes);
    };
    const pid_t child = ::fork();
    if (child == 0) {
      ::alarm(30);
      check_all();
      ::_exit(0);
    }
    check_all();
    wait_for(child);
  }});
}

}  // namespace
}  // namespace memx::test
