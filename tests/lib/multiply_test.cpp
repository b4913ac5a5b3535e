// memx_model_multiply and memx_multiply, through the shared library, in each back end.
#include <thread>

#include "core/multiply/multiplier.h"
#include "core/text.h"
#include "tests/lib/child_process.h"

namespace memx::test {
namespace {

using multiply::Bf16;
using Values = std::vector<Bf16>;

constexpr Bf16 kUntouched = 0xDEAD;

Values weights(size_t count, uint64_t seed) {
  Values values(count);
  std::ranges::copy(bf16_weights(2 * count, seed), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

struct Matrix {
  const char* name;
  size_t rows;
  size_t columns;
  Values values = weights(rows * columns, rows);
};

/// A model that does not fit the budget, as a plain file and as capsules of both forms.
struct Files {
  static const Files& get() {
    static const Files made;
    return made;
  }

  Files() {
    std::string header = R"({"half":{"dtype":"F16","shape":[2,3],"data_offsets":[0,12]})";
    std::string data(12, 'h');
    for (const Matrix* matrix : all()) {
      const size_t start = data.size();
      data.append(reinterpret_cast<const char*>(matrix->values.data()), 2 * matrix->values.size());
      header += fmt::format(R"(,"{}":{{"dtype":"BF16","shape":[{},{}],"data_offsets":[{},{}]}})",
                            matrix->name, matrix->rows, matrix->columns, start, data.size());
    }
    write_safetensors(source, header + "}", data);
    must(build_capsule(source, tiered));
    must(build_capsule(source, packed, {.packed = true}));
  }

  std::array<const Matrix*, 4> all() const { return {&tiny, &small, &odd, &large}; }

  /// The first two share a page.
  Matrix tiny{"tiny", 3, 5};
  Matrix small{"small", 9, 64};
  Matrix odd{"odd", 301, 1003};
  Matrix large{"large", 18001, 960};
  ScratchDir dir;
  std::string source = dir / "m.safetensors";
  std::string tiered = dir / "tiered.memx";
  std::string packed = dir / "packed.memx";
};

/// A product with arrays of its own, but for the matrix.
struct Request {
  Request(const Matrix& shape, const void* matrix, size_t vector_count = 1,
          uint64_t order = MEMX_ORDER_LANES)
      : vectors(weights(vector_count * shape.columns, 1)),
        bias(weights(shape.rows, 2)),
        out(vector_count * shape.rows, kUntouched),
        product{sizeof product, matrix,      shape.rows, shape.columns, vectors.data(),
                vector_count,   bias.data(), out.data(), order} {}
  Request(const Request&) = delete;

  /// The codecs, the pager and the calls have no part in this.
  Values expected(const Values& matrix) const {
    Values results(out.size());
    multiply::multiply_plain(
        matrix.data(), {product.rows, product.columns, vectors.data(), product.vector_count,
                        bias.data(), results.data(), product.rows, multiply::Order(product.order)});
    return results;
  }

  Status run(const OpenModel& model) {
    std::ranges::fill(out, kUntouched);
    return call(memx_model_multiply(model.get(), &product, 0, product.rows));
  }

  Values vectors;
  Values bias;
  Values out;
  memx_product_t product;
};

Bf16* values_of(const OpenModel& model, const Matrix& matrix) {
  return reinterpret_cast<Bf16*>(tensor_bytes(model, matrix.name).data());
}

class Multiply : public BackendTest {
 protected:
  void expect_right_products(const OpenModel& model) const {
    for (const Matrix* matrix : files.all()) {
      Request request(*matrix, values_of(model, *matrix), matrix == &files.large ? 1 : 3);
      ASSERT_OK(request.run(model));
      EXPECT_TRUE(request.out == request.expected(matrix->values)) << matrix->name;
    }
  }

  const Files& files = Files::get();
};
INSTANTIATE_TEST_SUITE_P(Backends, Multiply,
                         testing::Values("uffd-move", "uffd-copy", "signal", "signal-copy"),
                         backend_name);

TEST_P(Multiply, ReadsEveryKindOfFileWithNoFaultAndNothingResident) {
  run([&] {
    for (const std::string& path : {files.source, files.tiered, files.packed}) {
      const OpenModel model = open_model(path);
      expect_right_products(model);
      expect_right_products(model);
      EXPECT_EQ(counters().resident_bytes, 0U);
    }
    EXPECT_EQ(counters().faults, 0U);
    EXPECT_LE(counters().peak_used_bytes, kBudget);
  });
}

TEST_P(Multiply, ReadsResidentPagesAndThoseInThePoolWithNoDisk) {
  run([&] {
    ASSERT_OK(call(memx_set_budget(256 * kMiB)));
    for (const std::string& path : {files.tiered, files.packed}) {
      const OpenModel model = open_model(path);
      for (const Matrix* matrix : files.all()) {
        ASSERT_TRUE(same(tensor_bytes(model, matrix->name), as_bytes(std::span(matrix->values))));
      }
      expect_right_products(model);
      ASSERT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_POOL)));
      const memx_counters_t before = counters();
      expect_right_products(model);
      EXPECT_EQ(counters().faults, before.faults);
      EXPECT_EQ(counters().disk_read_bytes, before.disk_read_bytes);
      EXPECT_EQ(counters().resident_bytes, 0U);
    }
  });
}

TEST_P(Multiply, ThreadsTakeRangesOfOneProductInAnyOrderOfSummation) {
  run([&] {
    const OpenModel model = open_model(files.packed);
    // From a row that starts inside a page.
    const Matrix part{"", 401, 960, {&files.large.values[7 * 960], &files.large.values[408 * 960]}};
    for (const uint64_t order : {MEMX_ORDER_LANES, MEMX_ORDER_PAIRS, MEMX_ORDER_CHAIN}) {
      Request request(part, values_of(model, files.large) + 7 * 960, 2, order);
      const auto take = [&](size_t first, size_t end) {
        EXPECT_OK(call(memx_model_multiply(model.get(), &request.product, first, end - first)));
      };
      {
        const std::array threads{std::jthread(take, 0, 1), std::jthread(take, 1, 133),
                                 std::jthread(take, 133, 133), std::jthread(take, 134, 401)};
      }
      Values expected = request.expected(part.values);
      expected[133] = expected[401 + 133] = kUntouched;
      EXPECT_TRUE(request.out == expected) << order;
    }
  });
}

void on_new_threads(void (*work)(void*), void* argument, unsigned threads, unsigned) {
  std::vector<std::jthread> team(threads);
  for (std::jthread& member : team) member = std::jthread(work, argument);
}

TEST_P(Multiply, ATeamOfAnySizeDoesAllRows) {
  run([&] {
    const OpenModel model = open_model(files.packed);
    for (const Matrix* matrix : files.all()) {
      for (const unsigned threads : {1, 3}) {
        Request request(*matrix, values_of(model, *matrix));
        ASSERT_OK(call(memx_multiply_on_team(&request.product, on_new_threads, threads)));
        EXPECT_TRUE(request.out == request.expected(matrix->values)) << matrix->name;
      }
    }
    Request ordinary(files.odd, files.odd.values.data());
    ASSERT_OK(call(memx_multiply_on_team(&ordinary.product, on_new_threads, 2)));
    EXPECT_TRUE(ordinary.out == ordinary.expected(files.odd.values));

    Request request(files.odd, values_of(model, files.odd));
    const auto with = [&](memx_team_t* team, unsigned threads) {
      return call(memx_multiply_on_team(&request.product, team, threads));
    };
    ASSERT_OK(with([](auto work, void* argument, unsigned, unsigned) { work(argument); }, 8));
    EXPECT_TRUE(request.out == request.expected(files.odd.values));
    EXPECT_THAT(with([](auto, void*, unsigned, unsigned) {}, 2), FailsWith(EINVAL, "without"));
    EXPECT_THAT(with(nullptr, 2), FailsWith(EINVAL, "`team` is null"));
    EXPECT_THAT(with(on_new_threads, 0), FailsWith(EINVAL, "one thread"));
  });
}

TEST_P(Multiply, CopyTakesARangeAnywhere) {
  run([&] {
    const OpenModel model = open_model(files.packed);
    const Values& values = files.odd.values;
    const size_t size = 2 * values.size();
    void* allocated = memx_runtime_malloc(size);
    ASSERT_OK(call(memx_copy(values_of(model, files.odd), size, allocated)));
    ASSERT_OK(call(memx_sleep(allocated, size, MEMX_SLEEP_POOL)));
    Values first(values.size()), second(values.size());
    ASSERT_OK(call(memx_copy(allocated, size, first.data())));
    ASSERT_OK(call(memx_copy(first.data(), size, second.data())));
    EXPECT_TRUE(second == values);
    EXPECT_EQ(counters().resident_bytes, 0U);
    EXPECT_THAT(call(memx_copy(&first[0], 4, &first[1])), FailsWith(EINVAL, "overlaps"));
    EXPECT_EQ(memx_copy(static_cast<char*>(allocated) + 2, size, first.data()), EINVAL);
    EXPECT_EQ(memx_copy(nullptr, 1, first.data()), EINVAL);
  });
}

TEST_P(Multiply, AMatrixThatIsCopiedOutStaysInThePackedForm) {
  run([&] {
    ASSERT_OK(call(memx_set_budget(256 * kMiB)));
    const OpenModel model = open_model(files.source);
    const Bf16* matrix = values_of(model, files.large);
    const size_t size = 2 * files.large.values.size();
    Values copy(size / 2);
    ASSERT_OK(call(memx_copy_matrix(matrix, size, copy.data())));
    EXPECT_TRUE(copy == files.large.values);
    EXPECT_EQ(counters().resident_bytes, 0U);
    EXPECT_NEAR(static_cast<double>(counters().pool_bytes), 0.755 * static_cast<double>(size),
                3 * kMiB);
    EXPECT_THAT(call(memx_pack(matrix, size)),
                FailsWith(EINVAL, "not inside a managed allocation"));
    EXPECT_THAT(call(memx_pack(copy.data(), size)), FailsWith(EINVAL, "not inside"));
  });
}

TEST_P(Multiply, SeesStoresWhereverTheirPagesHaveGone) {
  run([&] {
    const OpenModel model = open_model(files.packed, MEMX_MODEL_WRITABLE);
    Bf16* matrix = values_of(model, files.large);
    Values shadow = files.large.values;
    for (size_t at = 5; at < shadow.size(); at += 100003) matrix[at] = shadow[at] = 0x4300;
    Request request(files.large, matrix);
    const Values expected = request.expected(shadow);
    ASSERT_FALSE(expected == request.expected(files.large.values));
    ASSERT_OK(request.run(model));
    EXPECT_TRUE(request.out == expected);
    for (const uint32_t depth : {MEMX_SLEEP_POOL, MEMX_SLEEP_DISK}) {
      ASSERT_OK(call(memx_model_sleep(model.get(), depth)));
      ASSERT_OK(request.run(model));
      EXPECT_TRUE(request.out == expected) << depth;
    }
  });
}

TEST_P(Multiply, SeesStoresThatRaceWithEviction) {
  run([&] {
    const OpenModel model = open_model(files.packed, MEMX_MODEL_WRITABLE);
    const std::jthread evictor([&](const std::stop_token& stop) {
      for (uint32_t turn = 0; !stop.stop_requested(); ++turn) {
        EXPECT_OK(
            call(memx_model_sleep(model.get(), turn % 4 == 3 ? MEMX_SLEEP_DISK : MEMX_SLEEP_POOL)));
        std::this_thread::sleep_for(std::chrono::microseconds(turn % 7 * 300));
      }
    });
    // Neighbours share a page, so each also multiplies beside the other's stores.
    const auto write_and_multiply = [&](size_t first_row) {
      const auto start = files.large.values.begin() + static_cast<ptrdiff_t>(first_row * 960);
      Matrix shadow{"", 700, 960, {start, start + 700 * 960}};
      Bf16* matrix = values_of(model, files.large) + first_row * 960;
      Request request(shadow, matrix);
      for (size_t turn = 1; turn <= 60; ++turn) {
        for (const size_t at :
             {size_t{0}, turn * 99991 % shadow.values.size(), size_t{700 * 960 - 1}}) {
          matrix[at] = shadow.values[at] = static_cast<Bf16>(0x4100 + 8 * turn);
        }
        ASSERT_OK(request.run(model));
        ASSERT_TRUE(request.out == request.expected(shadow.values)) << turn;
      }
    };
    const std::array writers{std::jthread(write_and_multiply, 0),
                             std::jthread(write_and_multiply, 700),
                             std::jthread(write_and_multiply, 1400)};
  });
}

TEST_P(Multiply, GivesEioForADamagedPageAndGoesOn) {
  std::vector<std::byte> bytes = read_file(files.packed);
  bytes[bytes.size() / 2] ^= std::byte{4};
  write_file(dir / "damaged.memx", bytes);
  run([&] {
    const OpenModel model = open_model(dir / "damaged.memx");
    Request request(files.large, values_of(model, files.large));
    EXPECT_THAT(request.run(model), FailsWith(EIO, "damaged.memx"));
    EXPECT_THAT(call(memx_multiply(&request.product, 0, 18001)), FailsWith(EIO, "damaged.memx"));
    EXPECT_EQ(memx_multiply(nullptr, 0, 0), EINVAL);
    EXPECT_THAT(call(memx_multiply_on_team(&request.product, on_new_threads, 2)),
                FailsWith(EIO, "damaged.memx"));
    ASSERT_OK(call(memx_model_multiply(model.get(), &request.product, 17000, 1001)));
    EXPECT_EQ(request.out.back(), request.expected(files.large.values).back());
  });
}

TEST_P(Multiply, TakesAMatrixAnywhereAndOperandsInManagedMemory) {
  run([&] {
    const Matrix& matrix = files.odd;
    const OpenModel model = open_model(files.packed);
    const auto managed_copy = [](const Values& values) {
      void* copy =
          std::memcpy(memx_runtime_malloc(2 * values.size()), values.data(), 2 * values.size());
      EXPECT_OK(call(memx_sleep(copy, 2 * values.size(), MEMX_SLEEP_DISK)));
      return copy;
    };
    void* allocated = managed_copy(matrix.values);
    const std::array<const void*, 3> places{matrix.values.data(), values_of(model, matrix),
                                            allocated};
    for (const void* place : places) {
      Request request(matrix, place, 20);
      const uint64_t faults = counters().faults;
      ASSERT_OK(call(memx_multiply(&request.product, 0, matrix.rows)));
      EXPECT_EQ(counters().faults, faults);
      EXPECT_TRUE(request.out == request.expected(matrix.values));

      request.product.vectors = managed_copy(request.vectors);
      request.product.bias = managed_copy(request.bias);
      request.product.out = managed_copy(Values(request.out.size(), kUntouched));
      ASSERT_OK(call(memx_multiply(&request.product, 0, matrix.rows)));
      EXPECT_EQ(std::memcmp(request.product.out, request.out.data(), 2 * request.out.size()), 0);
    }

    Request request(files.large, allocated);
    EXPECT_EQ(memx_multiply(&request.product, 0, 1), EINVAL);
    memx_runtime_free(allocated);
    EXPECT_THAT(call(memx_multiply(&request.product, 0, 1)), FailsWith(EINVAL, "live allocation"));
    request.product.matrix = values_of(model, files.large) + 10000 * 960;
    request.product.out = memx_runtime_malloc(2 * request.out.size());
    EXPECT_EQ(memx_multiply(&request.product, 0, 1), EINVAL);
  });
}

TEST_P(Multiply, SaysWhatIsWrongWithItsArguments) {
  run([&] {
    const OpenModel model = open_model(files.packed);
    Request request(files.small, values_of(model, files.small));
    const auto with = [&](auto member, auto value, size_t first = 0, size_t count = 9) {
      memx_product_t product = request.product;
      product.*member = value;
      return call(memx_model_multiply(model.get(), &product, first, count));
    };
    using P = memx_product_t;
    const std::byte* small = tensor_bytes(model, "small").data();
    EXPECT_THAT(with(&P::struct_size, 0U), FailsWith(EINVAL, "struct_size"));
    EXPECT_THAT(with(&P::order, 3U), FailsWith(EINVAL, "MEMX_ORDER_"));
    EXPECT_THAT(with(&P::matrix, nullptr), FailsWith(EINVAL, "`matrix` is null"));
    EXPECT_THAT(with(&P::vectors, nullptr), FailsWith(EINVAL, "`vectors` is null"));
    EXPECT_THAT(with(&P::out, nullptr), FailsWith(EINVAL, "`out` is null"));
    EXPECT_THAT(with(&P::matrix, small + 1), FailsWith(EINVAL, "odd address"));
    EXPECT_THAT(with(&P::matrix, small + 2), FailsWith(EINVAL, "\"small\" has 1150"));
    EXPECT_THAT(with(&P::matrix, tensor_bytes(model, "tiny").data() + 30),
                FailsWith(EINVAL, "no tensor at"));
    EXPECT_THAT(with(&P::matrix, tensor_bytes(model, "half").data()),
                FailsWith(EINVAL, "is F16, not BF16"));
    EXPECT_THAT(with(&P::matrix, files.small.values.data()),
                FailsWith(EINVAL, "not inside this model"));
    EXPECT_THAT(with(&P::columns, SIZE_MAX / 9), FailsWith(EINVAL, "not so many addresses"));
    EXPECT_THAT(with(&P::vector_count, SIZE_MAX / 32), FailsWith(EINVAL, "not so many addresses"));
    EXPECT_THAT(with(&P::out, &request.vectors[50]), FailsWith(EINVAL, "overlaps `vectors`"));
    EXPECT_THAT(with(&P::out, request.bias.data()), FailsWith(EINVAL, "overlaps `bias`"));
    EXPECT_THAT(with(&P::rows, 8U), FailsWith(EINVAL, "has 8 rows"));
    EXPECT_THAT(with(&P::rows, 9U, 2, SIZE_MAX), FailsWith(EINVAL, "has 9 rows"));
    EXPECT_THAT(with(&P::rows, 9U, 10, 0), FailsWith(EINVAL, "has 9 rows"));
    EXPECT_EQ(memx_model_multiply(nullptr, &request.product, 0, 9), EINVAL);
    EXPECT_EQ(memx_model_multiply(model.get(), nullptr, 0, 9), EINVAL);
    EXPECT_EQ(memx_multiply(nullptr, 0, 9), EINVAL);

    EXPECT_OK(with(&P::rows, 0U, 0, 0));
    EXPECT_OK(with(&P::vector_count, 0U));
    EXPECT_THAT(request.out, testing::Each(kUntouched));
    EXPECT_OK(with(&P::columns, 0U));
    EXPECT_EQ(request.out, request.bias);
  });
}

TEST_P(Multiply, FromOrdinaryMemoryStartsNothing) {
  run([&] {
    Request request(files.odd, files.odd.values.data());
    ASSERT_OK(call(memx_multiply(&request.product, 0, files.odd.rows)));
    EXPECT_STREQ(counters().fault_backend, "");
  });
}

TEST(MultiplyOrder, IsFastWhereTheCpuHasItsInstructions) {
  const std::string_view set = multiply::fastest_kernels().name;
  EXPECT_EQ(memx_order_is_fast(MEMX_ORDER_LANES), set != "portable");
  EXPECT_EQ(memx_order_is_fast(MEMX_ORDER_PAIRS), set == "avx512-bf16");
  EXPECT_EQ(memx_order_is_fast(MEMX_ORDER_CHAIN), set == "avx512-bf16");
  EXPECT_EQ(memx_order_is_fast(3), 0);
}

TEST(MultiplyExample, TheDemoTakesThreeQuartersOfTheSize) {
  const ScratchDir dir;
  const std::string command =
      fmt::format(R"("$MEMX_TEST_DEMO" '{}' >'{}' 2>&1)", Files::get().tiered, dir / "output");
  EXPECT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
  EXPECT_THAT(must(text::read(dir / "output")),
              testing::ContainsRegex(
                  "4 matrices .* (7[5-9]|8[0-4]).[0-9]% of their size.*every result is equal"));
}

TEST(MultiplyExample, DecodesThroughAStackOfLayersOnThreeThreads) {
  constexpr size_t kSize = 2 * 128 * 320;
  std::string header;
  for (size_t i = 0; i < 6; ++i) {
    header += fmt::format(
        R"({}"model.layers.{}.mlp.{}_proj.weight":{{"dtype":"BF16","shape":[{}],"data_offsets":[{},{}]}})",
        i == 0 ? "{" : ",", i / 3, std::array{"gate", "up", "down"}[i % 3],
        i % 3 == 2 ? "128,320" : "320,128", i * kSize, (i + 1) * kSize);
  }
  const ScratchDir dir;
  const std::vector<std::byte> data = bf16_weights(6 * kSize, 1);
  write_safetensors(dir / "m", header + "}",
                    {reinterpret_cast<const char*>(data.data()), data.size()});
  must(build_capsule(dir / "m", dir / "c", {.packed = true}));
  const std::string command =
      fmt::format(R"(cd '{}' && "$MEMX_TEST_DECODE_LAYERS" c 3 >output 2>&1)", dir.path());
  EXPECT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
  EXPECT_THAT(must(text::read(dir / "output")),
              testing::ContainsRegex("^2 layers .* the same result .* with 0 faults"));
}

}  // namespace
}  // namespace memx::test
