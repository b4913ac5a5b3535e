// Reading an image without a pager.
#pragma once

#include "capsule/image.h"
#include "core/sys/memory.h"

namespace memx {

/// Reads, checks and decodes on the calling thread. One per thread.
class PageReader {
 public:
  explicit PageReader(const Image& image) : image_(image) {}

  /// `out` has room for exactly `pages`. The reader keeps a buffer as large as the largest request.
  Status read(PageRange pages, MutableBytes out);

 private:
  const Image& image_;
  Decoder decoder_;
  sys::Mapping buffer_;
  std::vector<std::byte> scratch_ = std::vector<std::byte>(kPageSize);
};

}  // namespace memx
