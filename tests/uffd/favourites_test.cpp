#include "uffd/policy/favourites.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace memx {
namespace {

constexpr uint64_t kSize = 10;
constexpr PageRange matrix(uint64_t number) { return {number * 100, kSize}; }

class Favourite : public testing::Test, private Favourites::Listener {
 protected:
  /// Returns whether the matrix was in the pool already.
  bool use(uint64_t number, uint32_t model = 1) {
    policy.use(model, matrix(number));
    const Favourites::Key key{model, matrix(number).first};
    return policy.has(model, matrix(number)) && !pool.insert(key).second;
  }

  template <class Choose>
  double hit_rate(int uses, Choose choose) {
    int hits = 0;
    for (int i = 0; i < uses; ++i) hits += use(choose(i)) ? 1 : 0;
    return static_cast<double>(hits) / uses;
  }

  Favourites policy{*this};
  std::set<Favourites::Key> pool;
  std::mt19937 random{3};
  int refusals_in_ten = 0;

 private:
  bool give_up(uint32_t model, PageRange given) override {
    if (static_cast<int>(random() % 10) < refusals_in_ten) return false;
    EXPECT_EQ(pool.erase({model, given.first}), 1U);
    return true;
  }
};

TEST_F(Favourite, ComesCloseToKnowingTheOddsAndFollowsWhenTheyChange) {
  std::vector<double> odds;
  for (int rank = 1; rank <= 300; ++rank) odds.push_back(1.0 / rank);
  const double best =
      std::reduce(odds.begin(), odds.begin() + 60) / std::reduce(odds.begin(), odds.end());
  policy.set_capacity(60 * kSize);
  for (int topic = 0; topic < 3; ++topic) {
    std::ranges::shuffle(odds, random);
    std::discrete_distribution<uint64_t> choice(odds.begin(), odds.end());
    const auto choose = [&](int) { return choice(random); };
    hit_rate(1000, choose);
    EXPECT_LT(1 - hit_rate(5000, choose), (1 - best) * 1.25);
  }
}

// Long enough for the scores to be scaled down several times.
TEST_F(Favourite, KeepsAFixedPartOfACycle) {
  policy.set_capacity(4 * kSize);
  const auto in_turn = [](int i) { return i % 10; };
  hit_rate(10, in_turn);
  EXPECT_DOUBLE_EQ(hit_rate(50'000, in_turn), 0.4);
}

TEST_F(Favourite, CountsWhatThePoolHasWhateverIsRefused) {
  refusals_in_ten = 3;
  for (int step = 0; step < 20'000; ++step) {
    if (step % 500 == 0) policy.set_capacity(random() % (40 * kSize));
    if (step % 3001 == 0) {
      policy.forget_model(2);
      std::erase_if(pool, [](const Favourites::Key& key) { return key.first == 2; });
    }
    use(random() % (1 + random() % 50), static_cast<uint32_t>(1 + random() % 3));
    ASSERT_EQ(policy.pages(), pool.size() * kSize);
  }
  refusals_in_ten = 0;
  policy.set_capacity(kSize + 1);
  EXPECT_EQ(pool.size(), 1U);
}

TEST_F(Favourite, GivesUpNothingForAMatrixThatCannotFit) {
  policy.set_capacity(2 * kSize);
  use(0);
  for (int i = 0; i < 10; ++i) policy.use(1, {1000, 3 * kSize});
  EXPECT_TRUE(use(0));
}

}  // namespace
}  // namespace memx
