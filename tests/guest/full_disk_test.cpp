// /small is an ext4 file system of 20 MiB.
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <deque>
#include <filesystem>

#include "tests/guest/fixtures.h"
#include "tests/support/seccomp.h"

namespace memx::test {
namespace {

using testing::Matches;
using testing::Throws;

constexpr size_t kPiece = 4 * kMiB;

TEST(FullDisk, LeavesNoPartOfACapsule) {
  write_file("/small/ballast", std::vector<std::byte>(3 * kPiece));
  EXPECT_THAT(build_capsule("/models/small.safetensors", "/small/model.memx"),
              FailsWith(ENOSPC, "model.memx"));
  std::filesystem::remove("/small/ballast");
  for (const auto& left : std::filesystem::directory_iterator("/small")) {
    EXPECT_EQ(left.path().filename(), "lost+found");
  }
}

void expect_to_fit_by_spilling(size_t size) {
  const Allocation allocation(size);
  Pattern::noise(1).fill(allocation.words());
  EXPECT_EQ(Pattern::noise(1).count_wrong(allocation.words()), 0U);
  EXPECT_EQ(counters().overdrafts, 0U);
}

TEST(FullDisk, SpillingGoesOnInTheNextDefaultFolder) {
  expect_in_child([] {
    ::setenv("TMPDIR", "/small", 1);
    ASSERT_OK(call(memx_set("budget", "16MiB")));
    const Allocation first(8 * kPiece);
    Pattern::noise(2).fill(first.words());
    expect_to_fit_by_spilling(8 * kPiece);
    EXPECT_LT(std::filesystem::space("/small").available, kPiece);
    EXPECT_EQ(Pattern::noise(2).count_wrong(first.words()), 0U);
  });
}

TEST(FullDisk, SpillingOutlastsTheRootTheRightsAndTheDescriptors) {
  const auto give_up_all_and_spill = [] {
    const rlimit none{3, 3};
    ASSERT_EQ(::chroot("/models"), 0);
    ASSERT_EQ(::setuid(65534), 0);
    // A child starts its threads here, and they need descriptors.
    EXPECT_EQ(counters().spilled_bytes, 0U);
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
    expect_to_fit_by_spilling(8 * kPiece);
  };
  expect_in_child([&] {
    ASSERT_OK(call(memx_set("budget", "16MiB")));
    const Allocation starts_memx(1);
    expect_in_child(give_up_all_and_spill);
    give_up_all_and_spill();
  });
}

TEST(FullDisk, AReaderNeedsNoSpillFolder) {
  expect_in_child([] {
    ::unsetenv("HOME");
    ASSERT_EQ(::unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(::mount("ram", "/var/tmp", "tmpfs", 0, nullptr), 0);
    expect_right_bytes(open_model("/models/small.memx"), "/models/small.sums");
    EXPECT_THAT(call(memx_set("spill_dir", "auto")), FailsWith(EINVAL, "is in RAM"));
  });
}

TEST(FullDisk, LosesNothingRefusesMoreAndRecovers) {
  ASSERT_OK(call(memx_set("budget", "16MiB")));
  ASSERT_OK(call(memx_set("spill_dir", "/small")));
  write_file("/small/ballast", std::vector<std::byte>(3 * kPiece));

  std::deque<Allocation> pieces;
  const auto add_piece = [&] {
    pieces.emplace_back(kPiece);
    Pattern::noise(pieces.size()).fill(pieces.back().words());
  };
  const auto add_too_many = [&] {
    while (pieces.size() < 16) add_piece();
  };
  ASSERT_THAT(add_too_many, testing::ThrowsMessage<std::runtime_error>(
                                testing::ContainsRegex("/small.*No space left.*MEMX_SPILL_DIR")));
  EXPECT_GT(counters().spilled_bytes, 0U);
  EXPECT_THAT(call(memx_runtime_trim(8192, nullptr)), FailsWith(ENOSPC, "/small"));

  for (size_t i = 0; i < pieces.size(); ++i) {
    EXPECT_EQ(Pattern::noise(i + 1).count_wrong(pieces[i].words()), 0U) << i;
    Pattern::noise(100 + i).fill(pieces[i].words());
  }

  std::filesystem::remove("/small/ballast");
  EXPECT_TRUE(eventually([] { return counters().used_bytes <= counters().budget_bytes; }));
  for (size_t i = 0; i < pieces.size(); ++i) {
    EXPECT_EQ(Pattern::noise(100 + i).count_wrong(pieces[i].words()), 0U) << i;
  }
  // The disk is tried once a second, and the memory can be within the budget before that.
  EXPECT_TRUE(eventually([&] { return !Matches(Throws<std::runtime_error>())(add_piece); }));
}

}  // namespace
}  // namespace memx::test
