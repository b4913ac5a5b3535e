// The pages that a source's capsule has, and their encoding.
#pragma once

#include "capsule/catalog.h"
#include "capsule/layout.h"
#include "capsule/source/source.h"

namespace memx {

/// Where every byte of a source goes. Plain data.
struct Packing {
  /// Takes Source::tensors and Source::files.
  static Packing of(std::vector<Tensor> tensors, const std::vector<SourceFile>& files);

  /// Its extents go on past the image, with the bytes that are in no tensor.
  Layout layout;
  std::vector<StoredFile> files;
  uint64_t total_pages = 0;
};

/// The fields of a Hint that the user chooses, for all pages alike.
struct EncodingWishes {
  uint8_t effort = 0;
  bool packed = false;
};

/// Reads a source's pages and encodes them. One per thread.
class SourceEncoder {
 public:
  SourceEncoder(const Source& source, const Layout& layout, EncodingWishes wishes)
      : reader_(source), layout_(layout), wishes_(wishes) {}

  /// Takes up to a frame of pages.
  Status encode(PageRange pages);
  /// Valid until the next call.
  const std::vector<EncodedPage>& encoded() const { return encoded_; }

 private:
  Status read(PageRange pages);

  SourceReader reader_;
  const Layout& layout_;
  const EncodingWishes wishes_;
  Encoder encoder_;
  std::vector<std::byte> frame_ = std::vector<std::byte>(kFrameSize);
  std::vector<EncodedPage> encoded_;
};

}  // namespace memx
