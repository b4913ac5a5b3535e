// The signal back end where checks.sh has lowered vm.max_map_count.
#include <fmt/core.h>
#include <sys/mman.h>

#include "tests/guest/fixtures.h"

namespace memx::test {
namespace {

size_t count_mappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

/// Shared mappings never merge.
void expect_room_for_the_application() {
  std::array<void*, 32> own{};
  for (void*& mapping : own) {
    mapping = ::mmap(nullptr, 1, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(mapping, MAP_FAILED);
  }
  for (void* mapping : own) ::munmap(mapping, 1);
}

TEST(FewMappings, HoldsAreRefusedInTimeAndScatteredWritesGoOn) {
  constexpr size_t kPages = 2048, kWordsPerPage = kPageSize / 8;
  size_t limit = SIZE_MAX;
  std::ifstream("/proc/sys/vm/max_map_count") >> limit;
  ASSERT_LT(limit, kPages / 2);

  const Allocation allocation(kPages * kPageSize);
  ASSERT_THAT(counters().fault_backend, testing::StartsWith("signal"));
  const std::span<uint64_t> words = allocation.words();
  const Pattern pattern = Pattern::weights(1);
  pattern.fill(words);
  allocation.compress();

  // No two of these are neighbours, and their order looks like no scan.
  const auto word_of = [&](size_t step) { return &words[step * 397 * 2 % kPages * kWordsPerPage]; };
  size_t held = 0;
  Status refusal;
  while (held < limit && (refusal = call(memx_hold(word_of(held), 1))).ok()) ++held;
  EXPECT_THAT(refusal, FailsWith(ENOMEM, "vm.max_map_count"));
  fmt::print("note: refused after {} holds, at {} mappings of {}\n", held, count_mappings(), limit);

  constexpr size_t kMoreSteps = 200;
  for (size_t step = 0; step < held + kMoreSteps; ++step) ++*word_of(step);
  expect_room_for_the_application();
  EXPECT_EQ(pattern.count_wrong(words), held + kMoreSteps);

  for (size_t step = 0; step < held; ++step) ASSERT_OK(call(memx_release(word_of(step), 1)));
  for (size_t step = 0; step < held + kMoreSteps; ++step) --*word_of(step);
  EXPECT_EQ(pattern.count_wrong(words), 0U);
}

}  // namespace
}  // namespace memx::test
