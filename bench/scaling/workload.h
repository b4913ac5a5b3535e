// A model's matrices times a vector, from plain memory and from memx, with every product checked.
#pragma once

#include <memx.h>

#include <chrono>

#include "bench/scaling/team.h"
#include "core/multiply/product.h"
#include "core/sys/memory.h"

namespace memx::bench {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

/// The result of a call of the C API.
inline Status called(int code) { return code == 0 ? Status() : Status(code, memx_last_error()); }

/// Not thread-safe.
class Workload {
 public:
  /// All use the same kernel. The second calls memx_model_multiply, and the third takes faults.
  enum class Source { kPlain, kStored, kPointers };

  struct Round {
    /// Fewer than size() if the time ran out.
    uint64_t bytes = 0;
    double seconds = 0;
  };

  Workload(std::string path, unsigned most_threads);

  /// Copies the model's 2-D BF16 tensors to plain memory, as many as there is time for and at least
  /// one, and leaves them compressed in the pool.
  Status load(Time deadline);
  /// Starts afresh, with nothing in memx's memory and nothing learned.
  Status reopen(uint64_t budget);

  /// Multiplies by each matrix once, or until the deadline. The next round of that source goes on
  /// from there, so that the order stays one cycle. EIO if a product is not the plain one.
  Result<Round> run(Source source, unsigned threads, Time deadline);

  size_t matrix_count() const { return matrices_.size(); }
  size_t matrices_left_out() const { return left_out_; }
  uint64_t size() const { return size_; }

 private:
  struct Matrix {
    size_t row_size() const { return columns * sizeof(uint16_t); }
    size_t size() const { return rows * row_size(); }

    std::string name;
    size_t rows = 0;
    size_t columns = 0;
    std::byte* managed = nullptr;
    std::byte* plain = nullptr;
    std::vector<multiply::Bf16> product = {};
  };

  /// What one member of the team has to itself.
  struct alignas(64) Desk {
    std::vector<multiply::Bf16> product;
    uint64_t bytes = 0;
    Status status;
  };

  Status open();
  Status list_matrices();
  Status allocate();
  void multiply_at(const std::byte* weights, size_t columns, std::span<multiply::Bf16> out) const;
  void copy_and_multiply(Matrix& matrix);
  Status multiply_block(Source source, const Matrix& matrix, size_t first_row, size_t rows,
                        Desk& desk);

  const std::string path_;
  Team team_;
  std::vector<Desk> desks_;
  std::unique_ptr<memx_model_t, void (*)(memx_model_t*)> model_{nullptr, memx_model_close};
  std::vector<Matrix> matrices_;
  size_t left_out_ = 0;
  uint64_t size_ = 0;
  sys::Mapping plain_;
  std::vector<multiply::Bf16> x_;
  size_t next_plain_ = 0;
  size_t next_managed_ = 0;
};

}  // namespace memx::bench
