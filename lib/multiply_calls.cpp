// The calls of memx.h that multiply, and the copy that takes the same addresses.
#include <map>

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

/// Where a range is. It has no space in ordinary memory.
struct Home {
  const Space* space = nullptr;
  /// Keeps a heap's pages from being freed while they are leased.
  std::shared_ptr<runtime::Allocation> allocation = nullptr;
};

Result<Home> find_home(Bytes range) {
  const Space* space = range.empty() ? nullptr : Space::all.find(range.data());
  if (space == nullptr) return Home{};
  MEMX_TRY(running_pager().status());
  const void* start = range.data();
  if (!space->is_heap()) {
    if (range.size() <= space->size() - (range.data() - space->data())) return Home{space};
    return fail(EINVAL, "the {} bytes at {} reach beyond their model", range.size(), start);
  }
  const auto allocation = runtime::find_usable(start);
  if (!allocation) return fail(EINVAL, "{} is not inside a live allocation", start);
  MEMX_TRY(pages_of(*allocation, allocation->offset_of(start), range.size()).status());
  return Home{space, allocation};
}

Status copy(const void* data, size_t size, void* out, bool is_matrix) {
  if (size == 0) return {};
  MEMX_TRY(check_not_null(data, "data"));
  MEMX_TRY(check_not_null(out, "out"));
  MEMX_TRY(check_apart(data, out, size));
  const Bytes range(static_cast<const std::byte*>(data), size);
  MEMX_ASSIGN(const Home home, find_home(range));
  if (home.space == nullptr) {
    std::memcpy(out, data, size);
    return {};
  }
  const uint64_t offset = range.data() - home.space->data();
  return home.space->read(
      offset, {static_cast<std::byte*>(out), size},
      is_matrix ? std::optional(PageRange::covering(offset, size)) : std::nullopt);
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

int memx_multiply_on_team(const memx_product_t* product, memx_team_t* team, unsigned threads) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const CheckedProduct checked, CheckedProduct::of(product));
    MEMX_ASSIGN(const Home home, find_home(checked.matrix()));
    return checked.multiply_on_team(home.space, team, threads);
  });
}

int memx_expect_matrices(const memx_range_t* matrices, size_t count) {
  return guarded([&]() -> Status {
    if (count > 0) MEMX_TRY(check_not_null(matrices, "matrices"));
    std::map<const Space*, std::vector<PageRange>> by_model;
    for (const memx_range_t& matrix : std::span(matrices, count)) {
      const Bytes range(static_cast<const std::byte*>(matrix.data), matrix.size);
      MEMX_ASSIGN(const Home home, find_home(range));
      if (home.space == nullptr || home.space->is_heap()) continue;
      by_model[home.space].push_back(
          PageRange::covering(range.data() - home.space->data(), range.size()));
    }
    for (const auto& [space, pages] : by_model) space->expect(pages);
    return {};
  });
}

int memx_pack(const void* data, size_t size) {
  return guarded([&]() -> Status {
    if (size == 0) return {};
    MEMX_TRY(check_not_null(data, "data"));
    MEMX_ASSIGN(const Home home, find_home({static_cast<const std::byte*>(data), size}));
    if (!home.allocation) return fail(EINVAL, "{} is not inside a managed allocation", data);
    const runtime::Allocation& allocation = *home.allocation;
    allocation.space().pack(
        allocation.in_heap(PageRange::covering(allocation.offset_of(data), size)));
    return {};
  });
}

int memx_copy(const void* data, size_t size, void* out) {
  return guarded([&] { return copy(data, size, out, false); });
}

int memx_copy_matrix(const void* matrix, size_t size, void* out) {
  return guarded([&] { return copy(matrix, size, out, true); });
}
