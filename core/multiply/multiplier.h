// A product whose matrix arrives as pages, each in any form.
#pragma once

#include <vector>

#include "core/codec/codec.h"
#include "core/multiply/kernels.h"

namespace memx::multiply {

/// A product whose matrix is in ordinary memory.
void multiply_plain(const Bf16* matrix, const Product& product,
                    const Kernels& kernels = fastest_kernels());

/// Rows that lie in a run of packed pages, or of adjacent plain ones, are multiplied where they
/// are. All others are first decoded into a buffer that stays in the cache. Not thread-safe.
class Multiplier {
 public:
  /// The matrix is not empty, and starts at the even byte `offset` of its first page.
  Multiplier(const Product& product, size_t offset, Decoder& decoder,
             const Kernels& kernels = fastest_kernels());

  /// Takes the matrix's next pages, and keeps no pointer to them. Many at a time are faster than
  /// one. The results are complete after the last page. EIO if a page is not a valid encoding.
  Status take(std::span<const EncodedPage> pages);

 private:
  /// These return how many of the first pages can be read in place.
  size_t count_plain(std::span<const EncodedPage> pages) const;
  size_t parse_packed(std::span<const EncodedPage> pages);
  /// How much of a page, counted from the next one to be taken, the matrix reaches into.
  size_t bytes_needed(size_t page) const;

  Status take_in_place(std::span<const EncodedPage> run);
  /// Decodes bytes `from` to `to` of the pages, and multiplies each group of rows that is complete.
  Status stage(std::span<const EncodedPage> pages, size_t from, size_t to);
  /// Counts as done the rows of as many groups as `size` bytes have, and returns their product.
  Product next_rows(size_t size);

  const Product product_;
  const Kernel& kernel_;
  Decoder& decoder_;
  /// Rows go to the kernel in multiples of this many bytes, but for the last ones.
  const size_t group_size_;
  const bool reads_packed_;

  /// Where the rest of the matrix starts and ends, from the start of the next page to be taken.
  size_t start_;
  size_t end_;
  size_t rows_done_ = 0;
  /// The bytes after the rows that are done: less than a group between calls.
  Buffer staging_;
  size_t staged_ = 0;

  std::vector<codecs::PackedPage> parsed_;
  Workspace workspace_;
};

}  // namespace memx::multiply
