// Where the tensors of a model's files go in an image. Makes no system calls.
#pragma once

#include "capsule/image.h"

namespace memx {

/// Consecutive bytes of a file and their place in the pages. Never empty.
struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
  uint64_t file_offset = 0;
  Hint hint;
  /// A position in Source::files.
  uint32_t file = 0;

  uint64_t end() const { return offset + size; }
  /// The part that lies in `pages`, which it must touch.
  Extent within(PageRange pages) const;
};

/// Plain data. A tensor of a page or more has its pages to itself; a smaller one lies in one page.
struct Layout {
  /// `in_files` has offsets into the files. The image has the tensors in layer order, which is the
  /// order that read-ahead guesses.
  static Layout of(std::vector<Tensor> in_files);

  /// The extents with bytes in `pages`.
  std::span<const Extent> touching(PageRange pages) const;

  /// Both in the order of their offsets.
  std::vector<Tensor> tensors;
  std::vector<Extent> extents;
  uint64_t page_count = 0;
};

}  // namespace memx
