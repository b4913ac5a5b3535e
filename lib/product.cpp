#include "lib/product.h"

#include "core/multiply/multiplier.h"
#include "lib/arguments.h"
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

Status feed(const PageLease& lease, PageOut scratch, multiply::Multiplier& multiplier) {
  std::array<EncodedPage, kPagesPerFrame> pages;
  size_t count = 0;
  for (uint64_t page = lease.pages().first; page < lease.pages().end(); ++page) {
    MEMX_ASSIGN(pages[count], lease.page(page, scratch));
    const bool is_fleeting = pages[count++].bytes.data() == scratch.data();
    if (is_fleeting || count == pages.size()) {
      MEMX_TRY(multiplier.take(std::span(pages).first(std::exchange(count, 0))));
    }
  }
  return multiplier.take(std::span(pages).first(count));
}

Status multiply_leased(const Space& space, uint64_t offset, const multiply::Product& product) {
  Workbench& bench = Workbench::of_this_thread();
  multiply::Multiplier multiplier(product, offset % kPageSize, bench.decoder);
  const PageRange pages = PageRange::covering(offset, product.rows * product.row_size());
  for (uint64_t page = pages.first; page < pages.end();) {
    MEMX_ASSIGN(const PageLease lease, space.lease(pages.from(page)));
    MEMX_TRY(feed(lease, bench.scratch, multiplier));
    page = lease.pages().end();
  }
  return {};
}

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

Status CheckedProduct::multiply(const Space* space, size_t first_row, size_t row_count) const {
  if (first_row > product_.rows || row_count > product_.rows - first_row) {
    return fail(EINVAL, "the matrix has {} rows, so there are not {} from row {}", product_.rows,
                row_count, first_row);
  }
  if (row_count == 0 || product_.vector_count == 0) return {};
  const multiply::Product part = product_.part(first_row, row_count);
  const std::byte* rows = matrix_ + first_row * part.row_size();
  if (space != nullptr && part.columns > 0) {
    return multiply_leased(*space, rows - space->data(), part);
  }
  multiply_plain(reinterpret_cast<const Bf16*>(rows), part);
  return {};
}

}  // namespace memx
