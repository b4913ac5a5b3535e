// Core dumps, and limits on what a process may map.
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>

#include "core/sys/peak_memory.h"
#include "core/text.h"
#include "tests/lib/child_process.h"

namespace memx::test {
namespace {

uint64_t process_figure(std::string_view key) {
  return text::keyed_number(must(text::read("/proc/self/status")), key).value_or(0) * kKiB;
}

void set_limit(int resource, uint64_t bytes) {
  const rlimit limit{bytes, bytes};
  ASSERT_EQ(::setrlimit(resource, &limit), 0);
}

void leave_addresses(uint64_t room) { set_limit(RLIMIT_AS, process_figure("VmSize") + room); }

bool take_addresses(size_t size) {
  return ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

/// Of the mappings that a core dump would go through, the bytes that lie in `range`.
uint64_t dumped_within(Bytes range) {
  const auto begin = reinterpret_cast<uintptr_t>(range.data());
  std::ifstream smaps("/proc/self/smaps");
  uint64_t total = 0, overlap = 0;
  for (std::string line; std::getline(smaps, line);) {
    if (line.starts_with("VmFlags:")) {
      if (line.find(" dd") == std::string::npos) total += overlap;
    } else if (const size_t dash = line.find('-'); dash < line.find(' ')) {
      overlap = left_after(
          std::min<uint64_t>(std::stoull(line.substr(dash + 1), nullptr, 16), begin + range.size()),
          std::max<uint64_t>(std::stoull(line, nullptr, 16), begin));
    }
  }
  return total;
}

class Limits : public BackendTest {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "sanitizers reserve terabytes of addresses";
#endif
    BackendTest::SetUp();
  }

  /// One tensor of zeros, which takes no room on the disk.
  std::string sparse_model(uint64_t size) const {
    const std::string path = dir / "sparse.safetensors";
    write_safetensors(
        path, fmt::format(R"({{"t":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}}}})", size),
        "");
    std::filesystem::resize_file(path, std::filesystem::file_size(path) + size);
    return path;
  }

  static void expect_the_budget_to_hold(uint64_t size, uint64_t budget = kBudget) {
    constexpr uint64_t kOutsideTheBudget = 18 * kMiB;
    ASSERT_OK(sys::reset_peak_memory());
    const uint64_t before = must(sys::peak_memory());
    const Noise noise(size, 1);
    EXPECT_TRUE(noise.is(1));
    EXPECT_EQ(counters().overdrafts, 0U);
    EXPECT_LE(must(sys::peak_memory()) - before, budget + kOutsideTheBudget);
  }

  /// What memx's threads and its work take, generously.
  static uint64_t needed_to_start() {
    const uint64_t cores = ::sysconf(_SC_NPROCESSORS_ONLN);
    return 160 * kMiB + 64 * kMiB * std::min<uint64_t>(cores, 16) +
           16 * kMiB * left_after(cores, 16);
  }
};

TEST_P(Limits, ManagedMemoryStaysOutOfCoreDumpsThroughEviction) {
  run([] {
    const OpenModel model = open_model(sample().source);
    const Noise noise(32 * kMiB, 1);
    const Bytes large = tensor_bytes(model, "large");
    EXPECT_TRUE(same(large, sample().large));
    for (size_t at = 0; at < noise.bytes().size(); at += 3 * kMiB) touch(&noise.bytes()[at]);
    EXPECT_EQ(dumped_within(large), 0U);
    EXPECT_EQ(dumped_within(noise.bytes()), 0U);
    EXPECT_EQ(dumped_within(sample().large), sample().large.size());
  });
}

TEST_P(Limits, ACrashLeavesASmallCoreWithTheProgramsOwnMemory) {
  rlimit cores{};
  ASSERT_EQ(::getrlimit(RLIMIT_CORE, &cores), 0);
  if (cores.rlim_max != RLIM_INFINITY ||
      !must(text::read("/proc/sys/kernel/core_pattern")).starts_with("core")) {
    GTEST_SKIP() << "core dumps do not go to the current folder";
  }
  const std::string huge = sparse_model(256 * kGiB);
  const ScratchDir folder;
  const auto crash = [&] {
    set_limit(RLIMIT_CORE, RLIM_INFINITY);
    ASSERT_EQ(::prctl(PR_SET_DUMPABLE, 1), 0);
    ASSERT_EQ(::chdir(folder.path().c_str()), 0);
    const OpenModel model = open_model(huge);
    touch(tensor_bytes(model, "t").data());
    const Noise noise(32 * kMiB, 1);
    std::abort();
  };
  ASSERT_EQ(outcome(crash), -SIGABRT);
  const std::filesystem::directory_iterator core(folder.path());
  ASSERT_NE(core, std::filesystem::directory_iterator());
  // Stacks and malloc's arenas count here with their holes.
  EXPECT_LT(core->file_size(), 8 * kGiB);
  EXPECT_GT(core->file_size(), sample().large.size());
}

TEST_P(Limits, TheBudgetHoldsWhateverAddressesAreLeft) {
  // Just over a power of two is where a heap that took all it could would leave nothing.
  for (const uint64_t room : {needed_to_start() + 128 * kMiB, 2150 * kMiB, 8300 * kMiB}) {
    run([&] {
      leave_addresses(room);
      expect_the_budget_to_hold(56 * kMiB);
      EXPECT_TRUE(take_addresses(room / 4));
    });
  }
}

TEST_P(Limits, APoolWithoutAddressesSpillsEarly) {
  run([] {
    constexpr uint64_t kLargerBudget = 96 * kMiB;
    ASSERT_OK(call(memx_set_budget(kLargerBudget)));
    leave_addresses(4 * kGiB);
    ASSERT_OK(call(memx_runtime_init()));
    // Too few for the quarter of the budget that the pool usually gets.
    leave_addresses(40 * kMiB);
    expect_the_budget_to_hold(160 * kMiB, kLargerBudget);
  });
}

TEST_P(Limits, TheBudgetHoldsAfterTheProgramHasUsedUpItsAddresses) {
  run([] {
    constexpr uint64_t kSize = 200 * kMiB;
    constexpr uint64_t kItsBudget = 32 * kMiB;
    ASSERT_OK(call(memx_set_budget(kItsBudget)));
    set_limit(RLIMIT_AS, std::max<uint64_t>(4'000'000'000, 3 * needed_to_start()));
    auto* words = static_cast<uint64_t*>(memx_runtime_malloc(kSize));
    ASSERT_NE(words, nullptr) << memx_last_error();
    // What is left is enough for malloc, and too little for slots.
    const uint64_t before = process_figure("VmRSS");
    void* for_malloc = ::mmap(nullptr, 3 * kMiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t size = kGiB; size >= kMiB; size /= 2) {
      while (take_addresses(size)) {
      }
    }
    ASSERT_EQ(::munmap(for_malloc, 3 * kMiB), 0);

    for (size_t i = 0; i < kSize / 8; ++i) words[i] = i / 64;
    EXPECT_EQ(counters().overdrafts, 0U);
    EXPECT_LE(process_figure("VmRSS"), before + kItsBudget + 18 * kMiB);
    size_t wrong = 0;
    for (size_t i = 0; i < kSize / 8; ++i) wrong += words[i] == i / 64 ? 0 : 1;
    EXPECT_EQ(wrong, 0U);
  });
}

TEST_P(Limits, AModelFitsBesideTheHeapAndWhatDoesNotFitNamesTheLimit) {
  const std::string huge = sparse_model(3 * kGiB);
  run([&] {
    leave_addresses(4 * kGiB);
    ASSERT_OK(call(memx_runtime_init()));
    EXPECT_TRUE(same(tensor_bytes(open_model(sample().capsule), "large"), sample().large));
    memx_model_t* model = nullptr;
    EXPECT_THAT(call(memx_model_open(huge.c_str(), 0, &model)), FailsWith(ENOMEM, "ulimit -v"));
    EXPECT_EQ(memx_runtime_malloc(3 * kGiB), nullptr);
    EXPECT_THAT(memx_last_error(), testing::HasSubstr("ulimit -v"));
  });
}

TEST_P(Limits, TooFewAddressesToWorkInAreRefusedByName) {
  for (const uint64_t room : {12 * kMiB, 100 * kMiB}) {
    run([&] {
      leave_addresses(room);
      EXPECT_EQ(memx_runtime_malloc(kMiB), nullptr);
      EXPECT_THAT(memx_last_error(), testing::HasSubstr("ulimit -v"));
    });
  }
}

TEST_P(Limits, AModelBeyondTheLimitOnWritableMemoryOpensUnlessUserfaultfdIsAskedFor) {
  const std::string huge = sparse_model(64 * kGiB);
  const auto limit_data = [] { set_limit(RLIMIT_DATA, process_figure("VmData") + 4 * kGiB); };
  run([&] {
    limit_data();
    if (std::string_view(GetParam()).starts_with("uffd")) {
      memx_model_t* model = nullptr;
      EXPECT_THAT(call(memx_model_open(huge.c_str(), 0, &model)), FailsWith(ENOMEM, "ulimit -d"));
    }
    expect_the_budget_to_hold(56 * kMiB);
  });
  run([&] {
    limit_data();
    if (std::string_view(GetParam()).starts_with("uffd")) {
      ASSERT_OK(call(memx_set("faults", "auto")));
    }
    EXPECT_EQ(touch(&tensor_bytes(open_model(huge), "t").back()), std::byte{0});
  });
}

INSTANTIATE_TEST_SUITE_P(Backends, Limits,
                         testing::Values("uffd-move", "uffd-copy", "signal", "signal-copy"),
                         backend_name);

}  // namespace
}  // namespace memx::test
