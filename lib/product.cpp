#include "lib/product.h"

#include "core/multiply/multiplier.h"
#include "lib/arguments.h"
#include "lib/team.h"
#include "uffd/page_lease.h"
#include "uffd/transfer/workbench.h"

namespace memx {
namespace {

using multiply::Bf16;
using multiply::Order;

static_assert(Order{MEMX_ORDER_LANES} == Order::kLanes &&
              Order{MEMX_ORDER_PAIRS} == Order::kPairs && Order{MEMX_ORDER_CHAIN} == Order::kChain);

constexpr size_t kFirstProductSize = offsetof(memx_product_t, order) + sizeof(uint64_t);

/// One of a product's arrays.
struct Operand {
  static Result<Operand> of(const char* name, const void* data, size_t outer, size_t inner) {
    const auto start = reinterpret_cast<uintptr_t>(data);
    size_t values = 0;
    if (__builtin_mul_overflow(outer, inner, &values) ||
        values > (UINTPTR_MAX - start) / sizeof(Bf16)) {
      return fail(EINVAL, "`{}` cannot have {} by {} values: there are not so many addresses", name,
                  outer, inner);
    }
    if (values > 0) MEMX_TRY(check_not_null(data, name));
    if (start % sizeof(Bf16) != 0) return fail(EINVAL, "`{}` has the odd address {}", name, data);
    return Operand{name, start, start + values * sizeof(Bf16)};
  }

  bool overlaps(const Operand& other) const {
    return std::max(start, other.start) < std::min(end, other.end);
  }

  const char* name;
  uintptr_t start;
  uintptr_t end;
};

Status check_operands(const memx_product_t& given) {
  const size_t rows = given.rows;
  MEMX_ASSIGN(const auto matrix, Operand::of("matrix", given.matrix, rows, given.columns));
  MEMX_ASSIGN(const auto vectors,
              Operand::of("vectors", given.vectors, given.vector_count, given.columns));
  MEMX_ASSIGN(const auto bias, Operand::of("bias", given.bias, given.bias ? 1 : 0, rows));
  MEMX_ASSIGN(const auto out, Operand::of("out", given.out, given.vector_count, rows));
  for (const Operand& input : {matrix, vectors, bias}) {
    if (out.overlaps(input)) return fail(EINVAL, "`out` overlaps `{}`", input.name);
  }
  return {};
}

/// Gives a multiplier the pages of its rows, which start at `offset` in a space. For one thread.
class Feeder {
 public:
  Feeder(uint64_t offset, const multiply::Product& product)
      : multiplier_(product, offset % kPageSize, bench_.decoder),
        left_(PageRange::covering(offset, product.rows * product.row_size())) {}

  bool is_done() const { return left_.count == 0; }

  /// `matrix` has the pages of all rows, also those that other calls multiply.
  Status feed_all(const Space& space, PageRange matrix) {
    while (!is_done()) {
      MEMX_ASSIGN(const PageLease lease, space.lease(left_, matrix));
      MEMX_TRY(feed(lease));
    }
    return {};
  }

  /// As many as the lease has, which must include the next one.
  Status feed(const PageLease& lease) {
    std::array<EncodedPage, kPagesPerFrame> pages;
    size_t count = 0;
    const uint64_t end = std::min(left_.end(), lease.pages().end());
    for (; left_.first < end; left_ = left_.from(left_.first + 1)) {
      MEMX_ASSIGN(pages[count], lease.page(left_.first, bench_.scratch));
      const bool is_fleeting = pages[count++].bytes.data() == bench_.scratch.data();
      if (is_fleeting || count == pages.size()) {
        MEMX_TRY(multiplier_.take(std::span(pages).first(std::exchange(count, 0))));
      }
    }
    return multiplier_.take(std::span(pages).first(count));
  }

 private:
  Workbench& bench_ = Workbench::of_this_thread();
  multiply::Multiplier multiplier_;
  PageRange left_;
};

}  // namespace

Result<CheckedProduct> CheckedProduct::of(const memx_product_t* given) {
  MEMX_TRY(check_not_null(given, "product"));
  MEMX_TRY(check_struct_size(given->struct_size, kFirstProductSize));
  if (given->order >= multiply::kOrderCount) {
    return fail(EINVAL, "{} is not an order of summation; use a MEMX_ORDER_*", given->order);
  }
  MEMX_TRY(check_operands(*given));
  return CheckedProduct(given->matrix, {.rows = given->rows,
                                        .columns = given->columns,
                                        .vectors = static_cast<const Bf16*>(given->vectors),
                                        .vector_count = given->vector_count,
                                        .bias = static_cast<const Bf16*>(given->bias),
                                        .out = static_cast<Bf16*>(given->out),
                                        .out_stride = given->rows,
                                        .order = static_cast<Order>(given->order)});
}

PageRange CheckedProduct::pages_in(const Space& space) const {
  return PageRange::covering(matrix_ - space.data(), matrix().size());
}

Status CheckedProduct::multiply(const Space* space, size_t first_row, size_t row_count) const {
  if (first_row > product_.rows || row_count > product_.rows - first_row) {
    return fail(EINVAL, "the matrix has {} rows, so there are not {} from row {}", product_.rows,
                row_count, first_row);
  }
  if (row_count == 0 || product_.vector_count == 0) return {};
  const multiply::Product part = product_.part(first_row, row_count);
  const std::byte* rows = matrix_ + first_row * part.row_size();
  if (space != nullptr && part.columns > 0) {
    return Feeder(rows - space->data(), part).feed_all(*space, pages_in(*space));
  }
  multiply_plain(reinterpret_cast<const Bf16*>(rows), part);
  return {};
}

Status CheckedProduct::multiply_on_team(const Space* space, memx_team_t* team,
                                        unsigned threads) const {
  // Less is done before another thread has started.
  constexpr size_t kLeastWork = 64 * kKiB;
  if (threads == 0) return fail(EINVAL, "a team needs at least one thread");
  if (threads > 1 && team == nullptr) return fail(EINVAL, "the argument `team` is null");
  const size_t rows = product_.rows;
  if (threads == 1 || product_.vector_count == 0 ||
      matrix().size() <= kLeastWork / product_.vector_count) {
    return multiply(space, 0, rows);
  }
  const Team members{team, threads, product_.row_size()};
  if (space != nullptr) return multiply_by_leases(*space, members);
  return members.share(0, rows,
                       [&](size_t first, size_t count) { return multiply(space, first, count); });
}

// Members that took leases at the same moment would put each other to sleep, and forms differ in
// what they cost. So the caller takes each lease, and all of them share its rows.
Status CheckedProduct::multiply_by_leases(const Space& space, const Team& members) const {
  const uint64_t offset = matrix_ - space.data();
  const size_t row_size = product_.row_size();
  const PageRange pages = pages_in(space);
  size_t done = 0;
  // For a row that begins in one lease and ends in another.
  std::optional<Feeder> split_row;
  for (PageRange left = pages; left.count > 0;) {
    MEMX_ASSIGN(const PageLease lease, space.lease(left, pages));
    left = left.from(lease.pages().end());
    if (split_row) {
      MEMX_TRY(split_row->feed(lease));
      if (!split_row->is_done()) continue;
      split_row.reset();
      ++done;
    }
    const uint64_t leased = std::min(lease.pages().end() * kPageSize - offset, matrix().size());
    const size_t end = leased / row_size;
    MEMX_TRY(members.share(done, end, [&](size_t first, size_t count) {
      return Feeder(offset + first * row_size, product_.part(first, count)).feed(lease);
    }));
    done = end;
    if (leased % row_size == 0) continue;
    MEMX_TRY(split_row.emplace(offset + done * row_size, product_.part(done, 1)).feed(lease));
  }
  return {};
}

}  // namespace memx
