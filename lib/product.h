// A caller's memx_product_t, once it is checked, and the leases that its matrix is read through.
#pragma once

#include "core/multiply/product.h"
#include "lib/include/memx.h"
#include "lib/team.h"
#include "uffd/space.h"

namespace memx {

/// Thread-safe.
class CheckedProduct {
 public:
  /// Checks all but where the matrix is.
  static Result<CheckedProduct> of(const memx_product_t* given);

  Bytes matrix() const { return {matrix_, product_.rows * product_.row_size()}; }

  /// `space` has the whole matrix, or is null for ordinary memory. EINVAL unless the rows are among
  /// the matrix's.
  Status multiply(const Space* space, size_t first_row, size_t row_count) const;
  /// All the rows. Inside a NoFork.
  Status multiply_on_team(const Space* space, memx_team_t* team, unsigned threads) const;

 private:
  CheckedProduct(const void* matrix, const multiply::Product& product)
      : matrix_(static_cast<const std::byte*>(matrix)), product_(product) {}

  PageRange pages_in(const Space& space) const;
  Status multiply_by_leases(const Space& space, const Team& members) const;

  const std::byte* matrix_;
  multiply::Product product_;
};

}  // namespace memx
