// The decisions about frames that are multiplied.
#include <gmock/gmock.h>

#include <deque>
#include <random>

#include "uffd/policy/call_order.h"
#include "uffd/policy/keep_policy.h"
#include "uffd/policy/product_shares.h"

namespace memx {
namespace {

constexpr PageRange matrix(uint64_t number) { return {number * 100, 100}; }

class Calls : public testing::Test {
 protected:
  std::optional<Rhythm> call(uint64_t number) {
    return order.observe(trail, matrix(number), matrix(number).first);
  }

  CallOrder order;
  CallOrder::Trail trail;
};

TEST_F(Calls, AreLearnedInOnePass) {
  for (const uint64_t number : {2, 0, 1}) EXPECT_EQ(call(number), std::nullopt);
  EXPECT_FALSE(order.has_come_round());
  call(2);
  EXPECT_TRUE(order.has_come_round());
  EXPECT_EQ(order.after(matrix(2)), matrix(0));
  EXPECT_EQ(order.after(matrix(1)), matrix(2));
  EXPECT_EQ(call(0), Rhythm::kOneCycle);
}

TEST_F(Calls, AreNotForeseenAfterAChoice) {
  for (const uint64_t number : {0, 1, 9, 0}) call(number);
  EXPECT_EQ(call(2), Rhythm::kRandom);
  EXPECT_EQ(order.after(matrix(0)), std::nullopt);
  for (const uint64_t number : {9, 0, 2, 9, 0, 2}) call(number);
  EXPECT_EQ(order.after(matrix(0)), matrix(2));
}

TEST_F(Calls, GoOnAfterMatricesThatWereAnnounced) {
  for (const uint64_t expert : {5, 7, 6}) {
    call(0);
    order.choose(trail, std::array{matrix(expert), matrix(expert + 10)});
    EXPECT_EQ(order.after(matrix(expert)), matrix(expert + 10));
    EXPECT_EQ(order.after(matrix(expert + 10)), order.after(matrix(0)));
    for (const uint64_t number : {expert, expert + 10}) EXPECT_EQ(call(number), std::nullopt);
    call(1);
    EXPECT_EQ(order.after(matrix(0)), matrix(1));
  }
}

TEST_F(Calls, OfThreadsThatShareTheRowsAreOneOrder) {
  std::array<CallOrder::Trail, 4> trails;
  for (uint64_t number = 0; number < 3; ++number) {
    for (uint64_t step = 0; step < 2; ++step) {
      for (size_t thread = 0; thread < trails.size(); ++thread) {
        order.observe(trails.at(thread), matrix(number), matrix(number).first + 25 * thread + step);
      }
    }
  }
  EXPECT_EQ(order.lanes(), trails.size());
  EXPECT_EQ(order.after(matrix(0)), matrix(1));
  EXPECT_FALSE(order.has_come_round());
}

ProductShares shares_at(double part, double disk_rate, uint64_t size = 700 * kGiB) {
  return share_out_for_products(
      {.frames = size / kFrameSize, .forms = {.dense_rate = 8e9}, .cores = 4},
      {.available = static_cast<uint64_t>(part * static_cast<double>(size)),
       .disk_rate = disk_rate});
}

TEST(ProductShares, ChooseTheFormByTheBudgetAndTheDisk) {
  constexpr double kFast = 7e9;
  constexpr double kSlow = 0.3e9;
  for (const double disk : {kFast, kSlow}) {
    EXPECT_EQ(shares_at(0.8, disk).placed, 1);
    EXPECT_EQ(shares_at(0.8, disk).dense, 0);
  }
  EXPECT_NEAR(shares_at(0.7, kFast).placed, 0.93, 0.01);
  EXPECT_EQ(shares_at(0.7, kFast).dense, 0);
  EXPECT_EQ(shares_at(0.7, kSlow).placed, 1);
  EXPECT_NEAR(shares_at(0.7, kSlow).dense, 0.61, 0.02);
  EXPECT_NEAR(shares_at(0.5, kSlow).placed, 0.75, 0.01);
  EXPECT_EQ(shares_at(0.5, kSlow).dense, 1);
}

TEST(ProductShares, HaveNoCliff) {
  for (const double disk : {7e9, 0.3e9}) {
    double before = 1;
    for (int percent = 200; percent >= 5; --percent) {
      const ProductShares shares = shares_at(percent / 100.0, disk, 4 * kGiB);
      EXPECT_LE(shares.placed, before);
      EXPECT_GT(shares.placed, before - 0.025) << percent;
      EXPECT_GE(shares.buffers, 4U);
      before = shares.placed;
    }
  }
}

TEST(ProductShares, StayWithinTheBudgetBesideAnythingElse) {
  std::mt19937_64 random(5);
  for (int round = 0; round < 20'000; ++round) {
    const uint64_t available = (4 + random() % 4000) * kMiB;
    const auto some = [&] { return random() % 3 == 0 ? 0 : random() % (2 * available); };
    const Demands others{.available = available,
                         .models = some(),
                         .models_claim = std::min(some(), available),
                         .owned = some()};
    const ProductDemands demands{.frames = some() / kFrameSize};
    const ProductShares products = share_out_for_products(demands, others);
    const Shares rest = divide_rest(others, products);
    ASSERT_LE(std::min(products.places, demands.frames) * demands.forms.packed_size,
              products.bytes);
    ASSERT_LE(products.bytes + rest.ring + rest.kept_frames * kFrameSize, available);
    ASSERT_LE(rest.owned_limit + rest.ring, available);
    ASSERT_GE(products.buffers, 1U);
  }
}

class PackedPlaces : public testing::Test, KeepPolicy::Listener {
 protected:
  static constexpr size_t kFrames = 1000;
  static constexpr size_t kPlaces = 300;

  PackedPlaces() {
    for (uint32_t number = 0; number < kFrames; ++number) frames.emplace_back(number);
    policy.set_quotas(0, 0, kPlaces);
  }
  void moved(KeepPolicy::Entry& entry) override { packings += entry.packed() ? 1 : 0; }

  /// Returns whether it had to be read.
  bool use(size_t number) {
    KeepPolicy::Entry& frame = frames[number];
    const bool missed = !frame.packed();
    policy.offer_packed(frame, 0.3);
    policy.multiply(frame);
    return missed;
  }

  std::deque<KeepPolicy::Entry> frames;
  KeepPolicy policy{*this, true};
  size_t packings = 0;
};

TEST_F(PackedPlaces, AreSpreadEvenlyAndEachFrameIsPackedOnce) {
  for (int pass = 0; pass < 5; ++pass) {
    // Neighbouring matrices share frames.
    for (size_t number = 0; number < kFrames; ++number) {
      use(number);
      if (number % 10 == 9) use(number - 5);
    }
  }
  EXPECT_LE(packings, kPlaces + 3);
  for (size_t first = 0; first < kFrames; first += 50) {
    const auto packed =
        std::count_if(frames.begin() + static_cast<ptrdiff_t>(first),
                      frames.begin() + static_cast<ptrdiff_t>(first + 50),
                      [](const KeepPolicy::Entry& frame) { return frame.packed(); });
    EXPECT_NEAR(static_cast<double>(packed), 15, 2);
  }
}

TEST_F(PackedPlaces, GoToPopularExperts) {
  std::mt19937_64 random(3);
  size_t misses = 0;
  constexpr size_t kUses = 40'000;
  for (size_t i = 0; i < 2 * kUses; ++i) {
    policy.note(Rhythm::kRandom);
    const size_t number = random() % 10 == 0 ? random() % kFrames : 700 + random() % 250;
    misses += use(number) && i >= kUses ? 1 : 0;
  }
  // The best choice misses 7%.
  EXPECT_LT(misses, kUses * 85 / 1000);
}

}  // namespace
}  // namespace memx
