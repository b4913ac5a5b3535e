// The calls of memx.h that multiply.
#include "core/multiply/kernels.h"
#include "lib/arguments.h"
#include "lib/boundary.h"
#include "lib/model.h"
#include "lib/process.h"
#include "lib/product.h"
#include "lib/runtime/lifecycle.h"
#include "lib/runtime/lookup.h"

using namespace memx;

namespace {

/// Where a matrix is. It has no space in ordinary memory.
struct Home {
  const Space* space = nullptr;
  /// Keeps a heap's pages from being freed while they are leased.
  std::shared_ptr<runtime::Allocation> allocation = nullptr;
};

Result<Home> find_home(Bytes matrix) {
  const Space* space = matrix.empty() ? nullptr : Space::all.find(matrix.data());
  if (space == nullptr) return Home{};
  MEMX_TRY(running_pager().status());
  const void* start = matrix.data();
  if (!space->is_heap()) {
    if (matrix.size() <= space->size() - (matrix.data() - space->data())) return Home{space};
    return fail(EINVAL, "the matrix of {} bytes at {} reaches beyond its model", matrix.size(),
                start);
  }
  const auto allocation = runtime::find_usable(start);
  if (!allocation) return fail(EINVAL, "the matrix at {} is not inside a live allocation", start);
  MEMX_TRY(pages_of(*allocation, allocation->offset_of(start), matrix.size()).status());
  return Home{space, allocation};
}

}  // namespace

int memx_order_is_fast(uint64_t order) {
  if (order >= multiply::kOrderCount) return 0;
  return multiply::fastest_kernels().by_order[order].packed != nullptr ? 1 : 0;
}

int memx_model_multiply(const memx_model_t* model, const memx_product_t* product, size_t first_row,
                        size_t row_count) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(model, "model"));
    MEMX_TRY(running_pager().status());
    MEMX_ASSIGN(const CheckedProduct checked, CheckedProduct::of(product));
    const Model& open = *unwrap(model);
    MEMX_ASSIGN(const Space* space, open.space_of_bf16(checked.matrix()));
    return naming(open.path(), checked.multiply(space, first_row, row_count));
  });
}

int memx_multiply(const memx_product_t* product, size_t first_row, size_t row_count) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const CheckedProduct checked, CheckedProduct::of(product));
    MEMX_ASSIGN(const Home home, find_home(checked.matrix()));
    return checked.multiply(home.space, first_row, row_count);
  });
}
