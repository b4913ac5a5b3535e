// Multiplies a model's BF16 matrices from the packed form, and by turns from plain memory, and
// compares every result. `./dev demo` runs it.
#include <memx.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <vector>

#include "capsule/printable.h"
#include "core/host/cores.h"
#include "core/sys/memory.h"

namespace memx {
namespace {

using Values = std::vector<uint16_t>;

constexpr size_t kPasses = 15;
/// The plain copy has to fit in memory.
constexpr uint64_t kMostBytes = kGiB;

Status call(int error) { return error == 0 ? Status() : Status(error, memx_last_error()); }

struct Matrix {
  const void* data;
  size_t rows, columns;

  size_t size() const { return rows * columns * sizeof(uint16_t); }
};

Result<std::vector<Matrix>> matrices_of(const memx_model_t* model) {
  std::vector<Matrix> matrices;
  uint64_t size = 0;
  for (size_t i = 0; i < memx_model_tensor_count(model); ++i) {
    memx_tensor_info_t tensor{};
    tensor.struct_size = sizeof tensor;
    MEMX_TRY(call(memx_model_tensor_at(model, i, &tensor)));
    const bool is_matrix = std::strcmp(tensor.dtype, "BF16") == 0 && tensor.rank == 2;
    if (!is_matrix || tensor.size == 0 || size + tensor.size > kMostBytes) continue;
    matrices.push_back({tensor.data, tensor.shape[0], tensor.shape[1]});
    size += tensor.size;
  }
  return matrices;
}

/// All the matrices times one vector, with each thread taking its part of every matrix's rows.
class Products {
 public:
  explicit Products(std::vector<Matrix> matrices) : matrices_(std::move(matrices)) {
    for (const Matrix& matrix : matrices_) {
      results_.emplace_back(matrix.rows);
      // Values of either sign between 0.5 and 2.
      while (vector_.size() < matrix.columns) {
        vector_.push_back(static_cast<uint16_t>(0x3F00 | (vector_.size() * 40503 & 0x80FF)));
      }
    }
  }

  Status pass(size_t threads) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::future<Status>> parts;
    parts.reserve(threads);
    for (size_t part = 0; part < threads; ++part) {
      parts.push_back(std::async(std::launch::async, &Products::multiply, this, part, threads));
    }
    for (std::future<Status>& part : parts) MEMX_TRY(part.get());
    seconds_.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    std::ranges::sort(seconds_);
    return {};
  }

  double median_seconds() const { return seconds_[seconds_.size() / 2]; }
  const std::vector<Values>& results() const { return results_; }

 private:
  Status multiply(size_t part, size_t parts) {
    const uint64_t order =
        memx_order_is_fast(MEMX_ORDER_PAIRS) != 0 ? MEMX_ORDER_PAIRS : MEMX_ORDER_LANES;
    for (size_t i = 0; i < matrices_.size(); ++i) {
      const auto [data, rows, columns] = matrices_[i];
      const memx_product_t product{sizeof product, data, rows,    columns,
                                   vector_.data(), 1,    nullptr, results_[i].data(),
                                   order};
      const size_t first = rows * part / parts;
      MEMX_TRY(call(memx_multiply(&product, first, rows * (part + 1) / parts - first)));
    }
    return {};
  }

  const std::vector<Matrix> matrices_;
  Values vector_;
  std::vector<Values> results_;
  std::vector<double> seconds_;
};

Status demo(const char* path) {
  memx_model_t* model = nullptr;
  MEMX_TRY(call(memx_model_open(path, 0, &model)));
  const std::unique_ptr<memx_model_t, void (*)(memx_model_t*)> closer(model, memx_model_close);
  MEMX_ASSIGN(const std::vector<Matrix> matrices, matrices_of(model));
  if (matrices.empty()) {
    fmt::print("multiply      left out: the model has no BF16 matrices\n");
    return {};
  }

  uint64_t size = 0;
  for (const Matrix& matrix : matrices) size += matrix.size();
  MEMX_ASSIGN(const sys::Mapping memory,
              sys::Mapping::create(round_up(size, kFrameSize), kFrameSize));
  sys::use_huge_pages(memory.bytes(), true);
  std::vector<Matrix> copies = matrices;
  std::byte* next = memory.data();
  for (Matrix& copy : copies) {
    MEMX_TRY(call(memx_copy(copy.data, copy.size(), next)));
    copy.data = std::exchange(next, next + copy.size());
  }

  const size_t threads = usable_cores();
  Products packed(matrices);
  Products plain(copies);
  for (size_t pass = 0; pass < kPasses; ++pass) {
    MEMX_TRY(packed.pass(threads));
    MEMX_TRY(plain.pass(threads));
    if (packed.results() != plain.results()) return fail(EIO, "the products differ");
  }
  memx_counters_t counters{};
  counters.struct_size = sizeof counters;
  MEMX_TRY(call(memx_get_counters(&counters)));
  const auto plain_bytes = static_cast<double>(size);
  fmt::print("multiply      {} matrices of {} by a vector, on {} threads; medians of {} passes\n",
             matrices.size(), format_size(size), threads, kPasses);
  fmt::print("packed        {:.2f} GB/s from {} of memory, {:.1f}% of their size\n",
             plain_bytes / packed.median_seconds() / 1e9, format_size(counters.pool_bytes),
             100 * static_cast<double>(counters.pool_bytes) / plain_bytes);
  fmt::print("plain memory  {:.2f} GB/s, with the same kernel\n",
             plain_bytes / plain.median_seconds() / 1e9);
  fmt::print("speed         {:.2f} times that of plain memory\n",
             plain.median_seconds() / packed.median_seconds());
  fmt::print("compared      every result is equal\n");
  return {};
}

}  // namespace
}  // namespace memx

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: demo_multiply MODEL\n");
    return 2;
  }
  const memx::Status status = memx::demo(argv[1]);
  if (!status.ok()) fmt::print(stderr, "demo: {}\n", memx::printable(status.message()));
  return status.ok() ? 0 : 1;
}
