#include "tests/gpu/decode/emulated_kernel.h"

#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <random>

#include "core/check.h"
#include "gpu/decode/page_decoder.h"

namespace memx::test {
namespace {

using namespace gpu::decode;

/// The intrinsics follow their descriptions in CUDA's manual. Not thread-safe.
class EmulatedBlock {
 public:
  template <class T>
  using PerLane = std::array<T, kLanes>;

  explicit EmulatedBlock(uint32_t seed) : random_(seed) {}

  template <class Work>
  void each(Work work) {
    for (uint32_t lane = 0; lane < kLanes; ++lane) work(lane);
  }
  template <class Work>
  void step(Work work) {
    // Of any two lanes, each comes first for half of the masks.
    const auto mask = static_cast<uint32_t>(random_() % kLanes);
    for (uint32_t turn = 0; turn < kLanes; ++turn) work(turn ^ mask);
  }
  template <class Test>
  PerLane<uint32_t> ballot(Test test) {
    PerLane<uint32_t> votes;
    for (uint32_t first = 0; first < kLanes; first += kWarp) {
      uint32_t mask = 0;
      for (uint32_t lane = 0; lane < kWarp; ++lane) mask |= uint32_t{test(first + lane)} << lane;
      std::fill_n(&votes[first], kWarp, mask);
    }
    return votes;
  }

  static uint32_t count_ones(uint32_t bits) { return std::popcount(bits); }
  static uint32_t shift_pair(uint32_t low, uint32_t high, uint32_t bits) {
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> bits % 32);
  }
  static uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    // The instruction behind it gives a nibble's top bit another meaning.
    MEMX_CHECK((selector & ~0x7777U) == 0);
    const uint64_t bytes = uint64_t{high} << 32 | low;
    const auto pick = [&](uint32_t index) {
      return static_cast<uint32_t>(bytes >> (selector >> 4 * index & 7) * 8 & 0xFF) << 8 * index;
    };
    return pick(0) | pick(1) | pick(2) | pick(3);
  }

 private:
  std::minstd_rand random_;
};

}  // namespace

bool run_decode_kernel(const Job& job, uint32_t blocks, uint32_t seed) {
  // A card faults on these.
  MEMX_CHECK(reinterpret_cast<uintptr_t>(job.batch) % kAlignment == 0);
  MEMX_CHECK(reinterpret_cast<uintptr_t>(job.out) % kAlignment == 0);
  // On the heap, so that AddressSanitizer sees an access beyond it.
  const auto shared = std::make_unique<Shared>();
  EmulatedBlock block(seed + 1);
  for (uint32_t page = 0; page < blocks; ++page) {
    std::memset(shared.get(), static_cast<uint8_t>(~(seed * 37 + page)), sizeof(Shared));
    if (PageDecoder(block, *shared).decode(job, page)) continue;
    *job.refused = page + 1;
    return false;
  }
  return true;
}

}  // namespace memx::test
