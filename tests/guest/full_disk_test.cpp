// /small is an ext4 file system of 20 MiB.
#include <deque>
#include <filesystem>

#include "tests/guest/fixtures.h"

namespace memx::test {
namespace {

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
  EXPECT_NO_THROW(add_piece());
}

}  // namespace
}  // namespace memx::test
