// The kernel, with its lanes emulated, against the CPU's decoder.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <bit>
#include <random>
#include <set>

#include "gpu/decode/batch.h"
#include "gpu/decode/kernel_ptx.h"
#include "tests/core/codec/packed_pages.h"
#include "tests/core/codec/pages.h"
#include "tests/gpu/decode/emulated_kernel.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

using namespace gpu::decode;

constexpr std::byte kUntouched{0xA5};

Data batch_of(const std::vector<Stored>& pages) {
  Data room(batch_bound(pages.size()), std::byte{0xEE});
  BatchWriter writer(room, pages.size());
  for (const Stored& page : pages) writer.add(page.page());
  return {writer.batch().begin(), writer.batch().end()};
}

struct Outcome {
  Data out;
  uint32_t refused = 0;
};

/// Throws if anything is written outside the output.
Outcome run(const Data& batch, size_t out_size, uint32_t seed = 0) {
  constexpr size_t kGuard = 64;
  Data guarded(out_size + 2 * kGuard, kUntouched);
  Outcome outcome;
  const Job job{reinterpret_cast<const uint8_t*>(batch.data()),
                reinterpret_cast<uint8_t*>(&guarded[kGuard]), &outcome.refused,
                static_cast<uint32_t>(batch.size()), static_cast<uint32_t>(out_size)};
  run_decode_kernel(job, static_cast<uint32_t>(divide_up(out_size, kPageSize)), seed);
  outcome.out.assign(guarded.begin() + kGuard, guarded.end() - kGuard);
  guarded.erase(guarded.begin() + kGuard, guarded.end() - kGuard);
  if (guarded != Data(2 * kGuard, kUntouched)) throw std::runtime_error("wrote out of bounds");
  return outcome;
}

/// The page, or nothing if it is refused. Throws unless the kernel and the CPU's decoder agree.
Data decode_alike(const Stored& stored) {
  static Decoder reference;
  static uint32_t seed = 0;
  Data expected(kPageSize);
  const bool valid = kernel_decodes(stored.codec) &&
                     reference.decode(stored.page(), PageOut(expected.data(), kPageSize)).ok();
  const Outcome outcome = run(batch_of({stored}), kPageSize, ++seed);
  if (outcome.refused != (valid ? 0 : 1)) {
    throw std::runtime_error(valid ? "refused a valid page" : "took an invalid page");
  }
  if (outcome.out != (valid ? expected : Data(kPageSize, kUntouched))) {
    throw std::runtime_error("wrong bytes");
  }
  return valid ? expected : Data();
}

Stored encode(const Data& plain, Hint hint) {
  static Encoder encoder;
  const EncodedPage page = encoder.encode(plain, hint);
  return {page.codec, {page.bytes.begin(), page.bytes.end()}};
}

/// Writes valid pages straight from the format's rules, with choices that no encoder would make.
class PageInventor {
 public:
  explicit PageInventor(uint64_t seed) : random_(seed) {}

  Stored invent() {
    const size_t shape = below(5);
    const size_t width = std::array<size_t, 5>{1, 2, 4, 2, 4}[shape];
    const size_t most = kPageSize / width;
    const size_t count =
        std::array{most, most - below(40), 1 + below(most), 1 + below(70)}[below(4)];
    bytes_.clear();
    put(count, count >> 8, shape, 0);
    for (size_t plane = width; plane-- > 0;) {
      const size_t method = std::min<size_t>(below(4), 2);
      bytes_[3] |= static_cast<std::byte>(method << 2 * plane);
      method == 2 ? put_packed(count) : put_random(method == 0 ? 1 : count);
    }
    if (bytes_.size() > kPageSize) return invent();
    return {std::array{Codec::kTiered, Codec::kByteSplit, Codec::kBitPlanes}[below(3)], bytes_};
  }

 private:
  size_t below(size_t end) { return random_() % end; }
  void put(auto... values) { (bytes_.push_back(static_cast<std::byte>(values)), ...); }
  void put_random(size_t size) {
    for (; size > 0; --size) put(random_());
  }

  void put_packed(size_t count) {
    const size_t sliced = below(2) * (below(256) & below(256));
    const size_t tiers = below(9);
    put(sliced, tiers);
    const size_t table = bytes_.size();
    put_random(5 * tiers);
    size_t codes = count;
    for (size_t tier = 0; tier < tiers; ++tier) {
      codes = put_codes(codes);
      bytes_[table + 5 * tier + 3] = static_cast<std::byte>(codes);
      bytes_[table + 5 * tier + 4] = static_cast<std::byte>(codes >> 8);
    }
    put_random(tiers == 0 ? 1 : codes);
    put_random(std::popcount(sliced) * divide_up(count, 8));
  }

  /// Returns the number of escapes. The spare bits are junk.
  size_t put_codes(size_t count) {
    const size_t low = bytes_.size();
    const size_t high = low + divide_up(count, 8);
    put_random(2 * divide_up(count, 8));
    // A stretch of nothing but escapes takes the lanes' counts to their limit.
    const size_t from = below(count + 1);
    const size_t to = from + below(2) * below(count - from + 1);
    size_t escapes = 0;
    for (size_t i = 0; i < count; ++i) {
      const auto bit = static_cast<std::byte>(1 << i % 8);
      if (from <= i && i < to) bytes_[low + i / 8] |= bit, bytes_[high + i / 8] |= bit;
      escapes += (bytes_[low + i / 8] & bytes_[high + i / 8] & bit) == bit;
    }
    return escapes;
  }

  std::mt19937_64 random_;
  Data bytes_;
};

TEST(DecodeKernel, DecodesTheExamplesOfItsCodecsAndRefusesTheOthers) {
  std::set<Codec> decoded;
  for (const Example& example : examples()) {
    const Stored stored = encode(example.page, example.hint);
    Data plain = example.page;
    plain.resize(kernel_decodes(stored.codec) ? kPageSize : 0);
    EXPECT_EQ(decode_alike(stored), plain) << example.name;
    if (!plain.empty()) decoded.insert(stored.codec);
  }
  EXPECT_EQ(decoded, (std::set{Codec::kRaw, Codec::kZero, Codec::kTiered, Codec::kByteSplit,
                               Codec::kBitPlanes, Codec::kPacked}));
}

TEST(DecodeKernel, FillsShortPagesWithZeros) {
  for (const Element element :
       {Element::kFp8E4M3, Element::kFp16, Element::kBf16, Element::kFp32}) {
    const Data page = weight_page(element);
    for (size_t step = 0; step < 70; ++step) {
      for (const size_t size : {step, 3000 + step, kPageSize - step}) {
        Data plain(page.data(), page.data() + size);
        const Stored raw{Codec::kRaw, plain};
        const Stored stored = encode(plain, {element, Role::kWeight});
        plain.resize(kPageSize);
        ASSERT_EQ(decode_alike(raw), plain) << size;
        ASSERT_EQ(decode_alike(stored), kernel_decodes(stored.codec) ? plain : Data()) << size;
      }
    }
  }
}

TEST(DecodeKernel, DecodesAnyPageThatTheFormatAllows) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    PageInventor inventor(seed);
    for (int round = 0; round < 30; ++round) RC_ASSERT(!decode_alike(inventor.invent()).empty());
  }));
}

TEST(DecodeKernel, TreatsDamageAsTheCpuDoes) {
  size_t refused = 0;
  size_t decoded = 0;
  EXPECT_TRUE(rc::check([&](uint64_t seed) {
    PageInventor inventor(seed);
    std::mt19937_64 random(seed);
    for (int round = 0; round < 100; ++round) {
      Stored page = inventor.invent();
      // Headers and tier tables come first.
      const size_t reach = std::min(page.bytes.size(), round % 2 == 0 ? 48 : kPageSize);
      page.bytes[random() % reach] ^= static_cast<std::byte>(1 << random() % 8);
      if (round % 5 == 0) page.bytes[random() % reach] = static_cast<std::byte>(random());
      if (round % 16 == 0) page.codec = static_cast<Codec>(random() % 15);
      ++(decode_alike(page).empty() ? refused : decoded);
    }
  }));
  EXPECT_GT(refused, 1000U);
  EXPECT_GT(decoded, 1000U);
}

TEST(DecodeKernel, RefusesAnyOtherLength) {
  PageInventor inventor(5);
  for (int round = 0; round < 30; ++round) {
    const Stored good = inventor.invent();
    for (size_t size = 0; size <= std::min(good.bytes.size() + 1, kPageSize);
         size += size + 3 < good.bytes.size() ? 1 + (good.bytes.size() - size) * size / 40000 : 1) {
      Stored changed = good;
      changed.bytes.resize(size);
      ASSERT_EQ(decode_alike(changed).empty(), size != good.bytes.size()) << size;
    }
  }
}

TEST(DecodeKernel, TreatsRandomBytesAsTheCpuDoes) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    std::mt19937_64 random(seed);
    for (int round = 0; round < 20; ++round) {
      Data bytes = random_bytes(random() % (round % 2 == 0 ? 24 : kPageSize + 1), random());
      // Small numbers get past the first checks.
      for (std::byte& byte : bytes) byte &= static_cast<std::byte>(round % 4 < 2 ? 0x03 : 0xFF);
      RC_ASSERT(!decode_alike({Codec::kRaw, bytes}).empty());
      RC_ASSERT(decode_alike({Codec::kZero, bytes}).empty() != bytes.empty());
      decode_alike({Codec::kTiered, bytes});
      decode_alike({Codec::kPacked, bytes});
    }
  }));
}

TEST(DecodeKernel, DecodesAnyPackedPageThatTheFormatAllows) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    std::mt19937_64 random(seed);
    for (int round = 0; round < 20; ++round) {
      const InventedPage page = invent_packed_page(random);
      RC_ASSERT(decode_alike(page.stored) == page.plain);
    }
  }));
}

TEST(DecodeKernel, RefusesAPackedPageThatBreaksARule) {
  for (const BrokenPage& page : broken_packed_pages()) {
    SCOPED_TRACE(page.fault);
    EXPECT_TRUE(decode_alike(page.stored).empty());
  }
}

TEST(DecodeKernel, TreatsDamageToAPackedPageAsTheCpuDoes) {
  size_t refused = 0;
  size_t decoded = 0;
  EXPECT_TRUE(rc::check([&](uint64_t seed) {
    std::mt19937_64 random(seed);
    for (int round = 0; round < 60; ++round) {
      const Stored damaged = damage_packed_page(invent_packed_page(random).stored, random);
      ++(decode_alike(damaged).empty() ? refused : decoded);
    }
  }));
  EXPECT_GT(refused, 1000U);
  EXPECT_GT(decoded, 1000U);
}

TEST(DecodeKernel, CutsABatchOffAtAnyByte) {
  const Data plain = bf16_weights(3 * kPageSize, 7);
  std::vector<Stored> pages;
  for (size_t at = 0; at < plain.size(); at += kPageSize) {
    pages.push_back(encode({&plain[at], &plain[at] + kPageSize}, {Element::kBf16, Role::kWeight}));
  }
  for (size_t size = 2 * kPageSize - 20; size < 2 * kPageSize + 40; ++size) {
    ASSERT_EQ(run(batch_of(pages), size).out, Data(plain.data(), plain.data() + size));
  }
}

TEST(DecodeKernel, NamesAPageWhoseEntryPointsOutsideTheBatch) {
  const Stored page{Codec::kRaw, random_bytes(kPageSize, 1)};
  const Data good = batch_of({page, page});
  ASSERT_EQ(run(good, 2 * kPageSize).refused, 0U);
  for (const PageEntry entry : {PageEntry{kPageSize + 32, kPageSize, 0}, PageEntry{24, 16, 0},
                                PageEntry{0xFFFFFFF0, 32, 0}, PageEntry{16, kPageSize + 16, 0}}) {
    Data batch = good;
    std::memcpy(&batch[sizeof entry], &entry, sizeof entry);
    EXPECT_EQ(run(batch, 2 * kPageSize).refused, 2U) << entry.offset;
  }
  const Stored zero{Codec::kZero, {}};
  EXPECT_EQ(run(batch_of({zero, zero}), 3 * kPageSize).refused, 3U);
}

TEST(DecodeKernel, IsEmbeddedAsPtxThatOldDriversTake) {
  const std::string ptx = kernel_ptx();
  if (ptx.empty()) GTEST_SKIP() << "this build had no nvcc";
  EXPECT_NE(ptx.find(".version 6.3\n"), std::string::npos);
  EXPECT_NE(ptx.find(std::string(".entry ") + kKernelName + "("), std::string::npos);
  // Local memory would mean that a lane's values did not stay in registers.
  EXPECT_EQ(ptx.find(".local"), std::string::npos);
}

}  // namespace
}  // namespace memx::test
