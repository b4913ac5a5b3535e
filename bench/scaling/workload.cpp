#include "bench/scaling/workload.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "core/multiply/multiplier.h"

namespace memx::bench {
namespace {

using multiply::Bf16;

/// The clock is read after each.
constexpr size_t kBlockSize = 8 * kMiB;

size_t first_row_of(unsigned member, size_t members, size_t rows) {
  return rows * member / members;
}

}  // namespace

Workload::Workload(std::string path, unsigned most_threads)
    : path_(std::move(path)), team_(most_threads), desks_(most_threads) {}

Status Workload::open() {
  model_.reset();
  memx_model_t* model = nullptr;
  MEMX_TRY(called(memx_model_open(path_.c_str(), 0, &model)));
  model_.reset(model);
  return {};
}

Status Workload::list_matrices() {
  for (size_t index = 0; index < memx_model_tensor_count(model_.get()); ++index) {
    memx_tensor_info_t info{};
    info.struct_size = sizeof info;
    MEMX_TRY(called(memx_model_tensor_at(model_.get(), index, &info)));
    if (info.rank != 2 || info.size == 0 || std::string_view(info.dtype) != "BF16") continue;
    matrices_.push_back(
        {info.name, info.shape[0], info.shape[1], static_cast<std::byte*>(info.data)});
  }
  return matrices_.empty() ? fail(EINVAL, "{}: has no 2-D BF16 tensor", path_) : Status();
}

Status Workload::allocate() {
  size_t size = 0;
  size_t widest = 0;
  size_t tallest = 0;
  for (const Matrix& matrix : matrices_) {
    size += round_up(matrix.size(), 64);
    widest = std::max(widest, matrix.columns);
    tallest = std::max(tallest, matrix.rows);
  }
  // Of either sign, between 1/2 and 2.
  std::mt19937 random(1);
  while (x_.size() < widest) x_.push_back(static_cast<Bf16>((random() & 0x80FF) | 0x3F00));
  MEMX_ASSIGN(plain_, sys::Mapping::create(round_up(size, kFrameSize), kFrameSize));
  sys::use_huge_pages(plain_.bytes(), true);
  std::byte* next = plain_.data();
  for (Matrix& matrix : matrices_) {
    matrix.plain = std::exchange(next, next + round_up(matrix.size(), 64));
  }
  for (Desk& desk : desks_) desk.product.resize(tallest);
  return {};
}

void Workload::multiply_at(const std::byte* weights, size_t columns, std::span<Bf16> out) const {
  multiply::multiply_plain(
      reinterpret_cast<const Bf16*>(weights),
      {.rows = out.size(), .columns = columns, .vectors = x_.data(), .out = out.data()});
}

void Workload::copy_and_multiply(Matrix& matrix) {
  matrix.product.resize(matrix.rows);
  team_.run(static_cast<unsigned>(desks_.size()), [&](unsigned member) {
    const size_t first = first_row_of(member, desks_.size(), matrix.rows);
    const size_t rows = first_row_of(member + 1, desks_.size(), matrix.rows) - first;
    const size_t offset = first * matrix.row_size();
    std::memcpy(matrix.plain + offset, matrix.managed + offset, rows * matrix.row_size());
    multiply_at(matrix.plain + offset, matrix.columns,
                std::span(matrix.product).subspan(first, rows));
  });
}

Status Workload::load(Time deadline) {
  MEMX_TRY(open());
  MEMX_TRY(list_matrices());
  MEMX_TRY(allocate());
  MEMX_TRY(called(memx_set_budget(plain_.size() + 256 * kMiB)));
  size_t loaded = 0;
  do {
    Matrix& matrix = matrices_[loaded];
    MEMX_TRY(called(memx_model_hold(model_.get(), matrix.managed, matrix.size())));
    copy_and_multiply(matrix);
    size_ += matrix.size();
  } while (++loaded < matrices_.size() && Clock::now() < deadline);
  left_out_ = matrices_.size() - loaded;
  matrices_.resize(loaded);
  for (const Matrix& matrix : matrices_) {
    MEMX_TRY(called(memx_model_release(model_.get(), matrix.managed, matrix.size())));
  }
  // What is resident would be multiplied where it is, and not packed.
  MEMX_TRY(called(memx_model_sleep(model_.get(), MEMX_SLEEP_DISK)));
  return run(Source::kStored, static_cast<unsigned>(desks_.size()), Time::max()).status();
}

Status Workload::reopen(uint64_t budget) {
  MEMX_TRY(open());
  for (Matrix& matrix : matrices_) {
    void* data = nullptr;
    MEMX_TRY(called(memx_model_data(model_.get(), matrix.name.c_str(), &data, nullptr)));
    matrix.managed = static_cast<std::byte*>(data);
  }
  next_managed_ = 0;
  return called(memx_set_budget(budget));
}

Status Workload::multiply_block(Source source, const Matrix& matrix, size_t first_row, size_t rows,
                                Desk& desk) {
  const size_t size = rows * matrix.row_size();
  const std::byte* weights =
      (source == Source::kPlain ? matrix.plain : matrix.managed) + first_row * matrix.row_size();
  const std::span product = std::span(desk.product).first(rows);
  if (source == Source::kStored) {
    const memx_product_t asked{sizeof asked,   weights,        rows,
                               matrix.columns, x_.data(),      1,
                               nullptr,        product.data(), MEMX_ORDER_LANES};
    MEMX_TRY(called(memx_model_multiply(model_.get(), &asked, 0, rows)));
  } else {
    multiply_at(weights, matrix.columns, product);
  }
  if (!std::ranges::equal(product, std::span(matrix.product).subspan(first_row, rows))) {
    return fail(EIO, "{}: the product of rows {} to {} differs from the plain one", matrix.name,
                first_row, first_row + rows - 1);
  }
  desk.bytes += size;
  return {};
}

Result<Workload::Round> Workload::run(Source source, unsigned threads, Time deadline) {
  size_t& next = source == Source::kPlain ? next_plain_ : next_managed_;
  const size_t first = next;
  // Lowered only to one past the present step, so that all members leave at the same barrier.
  std::atomic<size_t> steps = matrices_.size();
  Time start;
  team_.run(threads, [&](unsigned member) {
    Desk& desk = desks_[member];
    team_.barrier();
    if (member == 0) start = Clock::now();
    team_.barrier();
    for (size_t step = 0; step < steps; ++step) {
      const Matrix& matrix = matrices_[(first + step) % matrices_.size()];
      const size_t block_rows = std::max<size_t>(kBlockSize / matrix.row_size(), 1);
      const size_t end = first_row_of(member + 1, threads, matrix.rows);
      for (size_t row = first_row_of(member, threads, matrix.rows); row < end; row += block_rows) {
        desk.status = multiply_block(source, matrix, row, std::min(block_rows, end - row), desk);
        if (!desk.status.ok() || Clock::now() > deadline) {
          steps = step + 1;
          break;
        }
      }
      team_.barrier();
    }
  });
  Round round{.seconds = std::chrono::duration<double>(Clock::now() - start).count()};
  next = (first + steps) % matrices_.size();
  for (Desk& desk : desks_) {
    MEMX_TRY(desk.status);
    round.bytes += std::exchange(desk.bytes, 0);
  }
  return round;
}

}  // namespace memx::bench
