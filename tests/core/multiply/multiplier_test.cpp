// Every kernel set against the reference, on pages of every form.
#include "core/multiply/multiplier.h"

#include <rapidcheck.h>

#include <algorithm>
#include <numeric>

#include "tests/core/codec/packed_pages.h"
#include "tests/support/expect.h"

namespace memx::test {
namespace {

using multiply::Bf16;
using multiply::Kernels;
using multiply::Multiplier;
using multiply::Order;
using multiply::Product;
using Random = std::mt19937_64;
using Values = std::vector<Bf16>;

constexpr size_t kPageValues = kPageSize / sizeof(Bf16);
constexpr Bf16 kUntouched = 0xDEAD;

size_t one_of(Random& random, std::initializer_list<size_t> choices) {
  return choices.begin()[random() % choices.size()];
}

/// Either sign, and an exponent within `spread` above `least`.
Bf16 random_value(Random& random, size_t least, size_t spread) {
  return static_cast<Bf16>((random() & 0x807F) | (least + random() % spread) << 7);
}

/// A product with its matrix at `offset` in whole pages. Columns come in pairs whose terms cancel,
/// so a result is what the roundings on the way left, and shows the order of summation.
struct Problem {
  Problem(Random& random, size_t row_count, size_t column_count, size_t first_value)
      : rows(row_count),
        columns(column_count),
        offset(first_value),
        vector_count(one_of(random, {1, 1, 1, 2, 1 + random() % 19})),
        image(round_up(offset + rows * columns, kPageValues)),
        vectors(vector_count * columns),
        bias(random() % 2 * rows) {
    // Those near 0 have denormal weights, and those near 57 denormal products.
    const size_t scale = one_of(random, {115, 115, 115, 0, 57});
    const size_t strays = one_of(random, {1U << 20, 3000, 100});
    for (Bf16& value : image) {
      value = random_value(random, scale, random() % strays == 0 ? 40 : 14);
    }
    for (Bf16& value : vectors) value = random_value(random, scale == 0 ? 130 : scale, 14);
    for (Bf16& value : bias) value = random_value(random, left_after(scale, 20), 8);
    make_terms_cancel(random);
  }

  void make_terms_cancel(Random& random) {
    std::vector<size_t> shuffled(columns);
    std::iota(shuffled.begin(), shuffled.end(), size_t{0});
    std::ranges::shuffle(shuffled, random);
    for (size_t pair = 0; pair + 1 < columns; pair += 2) {
      const size_t from = shuffled[pair];
      const size_t to = shuffled[pair + 1];
      for (size_t row = 0; row < rows; ++row) {
        matrix()[row * columns + to] = matrix()[row * columns + from] ^ 0x8000;
      }
      for (size_t at = 0; at < vectors.size(); at += columns) vectors[at + to] = vectors[at + from];
    }
  }

  Bf16* matrix() { return &image[offset]; }
  Bytes page(size_t index) const {
    return std::as_bytes(std::span(image).subspan(index * kPageValues, kPageValues));
  }
  size_t page_count() const { return image.size() / kPageValues; }

  /// Leaves a gap after each vector's results.
  Product product(Order order, Values& out) const {
    out.assign(vector_count * (rows + 1), kUntouched);
    return {
        rows,       columns,  vectors.data(), vector_count, bias.empty() ? nullptr : bias.data(),
        out.data(), rows + 1, order};
  }

  Values expected(Order order) {
    Values out;
    multiply_plain(matrix(), product(order, out), multiply::kPortableKernels);
    return out;
  }

  size_t rows;
  size_t columns;
  size_t offset;
  size_t vector_count;
  Values image;
  Values vectors;
  Values bias;
};

Problem random_problem(Random& random) {
  const size_t columns = one_of(random, {64 * (1 + random() % 20), 64 * (1 + random() % 200),
                                         1 + random() % 70, 1 + random() % 2200});
  const size_t rows =
      1 + random() % (1 + std::min<size_t>(one_of(random, {300, 40}), 99999 / columns));
  const size_t offset = one_of(random, {0, 0, 64 * (random() % 128), random() % kPageValues});
  return Problem(random, rows, columns, offset);
}

/// The pages of an image, in runs of one form each.
class Pages {
 public:
  enum Form : size_t { kAdjacent, kPacked, kTiered, kApart, kMisaligned, kFormCount };

  template <class FormOf>
  Pages(const Problem& problem, FormOf form_of) {
    Encoder encoder;
    for (size_t index = 0; index < problem.page_count(); ++index) {
      const Form form = form_of();
      EncodedPage page{Codec::kRaw, problem.page(index)};
      if (form == kPacked || form == kTiered) {
        page = encoder.encode(page.bytes, {Element::kBf16, Role::kWeight, 0, form == kPacked});
      }
      if (form != kAdjacent) page.bytes = keep(page.bytes, form == kMisaligned ? 1 : 0);
      all.push_back(page);
    }
  }

  /// Each copy ends where its memory does, so that AddressSanitizer sees a read beyond it.
  Bytes keep(Bytes bytes, size_t offset = 0) {
    Data& copy = copies_.emplace_back(offset + bytes.size());
    std::ranges::copy(bytes, copy.data() + offset);
    return Bytes(copy).subspan(offset);
  }

  std::vector<EncodedPage> all;

 private:
  std::vector<Data> copies_;
};

Pages in_random_forms(const Problem& problem, Random& random) {
  const size_t run = one_of(random, {1, 4, 1000});
  Pages::Form form = Pages::kPacked;
  return {problem, [&] {
            if (random() % run == 0) form = Pages::Form(random() % Pages::kFormCount);
            return form;
          }};
}

Result<Values> multiplied(const Problem& problem, Order order, const Kernels& kernels,
                          std::span<const EncodedPage> pages, size_t pages_at_once) {
  Values out;
  Decoder decoder;
  Multiplier multiplier(problem.product(order, out), problem.offset * sizeof(Bf16), decoder,
                        kernels);
  for (size_t first = 0; first < pages.size(); first += pages_at_once) {
    MEMX_TRY(multiplier.take(pages.subspan(first, std::min(pages_at_once, pages.size() - first))));
  }
  return out;
}

void check_every_set(Problem& problem, const Pages& pages, Random& random) {
  const auto order = Order(random() % multiply::kOrderCount);
  const Values expected = problem.expected(order);
  const size_t pages_at_once = one_of(random, {1, 3, 1000, 1000});
  for (const Kernels* kernels : multiply::supported_kernels()) {
    RC_LOG() << kernels->name << " in order " << static_cast<int>(order) << ": " << problem.rows
             << " by " << problem.columns << " at " << problem.offset << "\n";
    RC_ASSERT(must(multiplied(problem, order, *kernels, pages.all, pages_at_once)) == expected);
  }
}

TEST(Multiplier, GivesTheReferenceBitsForAnyShapeFromAnyForms) {
  for (int round = 0; round < 4; ++round) {
    EXPECT_TRUE(rc::check([&](uint64_t seed) {
      Random random(seed + round);
      Problem problem = random_problem(random);
      check_every_set(problem, in_random_forms(problem, random), random);
    }));
  }
}

TEST(Multiplier, KeepsNanAndInfinityToTheirOwnResults) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    Random random(seed);
    Problem problem = random_problem(random);
    const auto special = [&] {
      return static_cast<Bf16>(one_of(random, {0x7F80, 0xFF80, 0x7FC0, 0xFF81, 0x7F7F, 0x8000}));
    };
    for (size_t i = 0; i <= problem.rows / 2; ++i) {
      problem.image[random() % problem.image.size()] = special();
    }
    if (problem.vector_count > 1) problem.vectors[random() % problem.vectors.size()] = special();
    check_every_set(problem, in_random_forms(problem, random), random);
  }));
}

TEST(Multiplier, SuppliesTheZerosThatPagesLeaveOut) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    Random random(seed);
    Problem problem = random_problem(random);
    for (size_t page = 0; page < problem.page_count(); ++page) {
      const size_t zeros = one_of(random, {0, 64, kPageValues, random() % kPageValues});
      std::ranges::fill(std::span(problem.image).first((page + 1) * kPageValues).last(zeros), 0);
    }
    check_every_set(problem, in_random_forms(problem, random), random);
  }));
}

TEST(Multiplier, ReadsPackedPagesThatNoEncoderWouldMake) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    Random random(seed);
    Problem problem(random, 1 + random() % 100, 64 * (1 + random() % 6), 64 * (random() % 128));
    Pages pages(problem, [] { return Pages::kAdjacent; });
    for (size_t index = 0; index < problem.page_count(); ++index) {
      const InventedPage page = invent_packed_page(random);
      std::memcpy(&problem.image[index * kPageValues], page.plain.data(), kPageSize);
      pages.all[index] = {Codec::kPacked, pages.keep(page.stored.bytes)};
    }
    // The weights are any bits, so most sums would overflow. Each vector picks one out instead.
    std::ranges::fill(problem.vectors, 0);
    for (size_t at = 0; at < problem.vectors.size(); at += problem.columns) {
      problem.vectors[at + random() % problem.columns] = 0x3F80;
    }
    check_every_set(problem, pages, random);
  }));
}

TEST(Multiplier, RefusesAPageThatIsNotValid) {
  Random random(1);
  const Problem problem(random, 64, 384, 0);
  Pages pages(problem, [] { return Pages::kPacked; });
  for (const BrokenPage& broken : broken_packed_pages()) {
    pages.all[1] = broken.stored.page();
    for (const Kernels* kernels : multiply::supported_kernels()) {
      EXPECT_THAT(multiplied(problem, Order::kLanes, *kernels, pages.all, 3),
                  FailsWith(EIO, "not a valid packed page"))
          << broken.fault;
    }
  }
}

// Without these the tests above could pass and show little.
TEST(Multiplier, TheProblemsArePackedAndTellTheOrdersApart) {
  Random random(1);
  size_t pages = 0, packed = 0, results = 0, differing = 0;
  for (int round = 0; round < 20; ++round) {
    Problem problem(random, 64, 576, 0);
    const Pages stored(problem, [] { return Pages::kPacked; });
    pages += stored.all.size();
    packed += std::ranges::count(stored.all, Codec::kPacked, &EncodedPage::codec);
    const Values lanes = problem.expected(Order::kLanes);
    const Values pairs = problem.expected(Order::kPairs);
    results += lanes.size();
    for (size_t i = 0; i < lanes.size(); ++i) differing += lanes[i] != pairs[i] ? 1 : 0;
  }
  EXPECT_GT(packed, pages * 9 / 10);
  EXPECT_GT(differing, results / 2);
}

}  // namespace
}  // namespace memx::test
