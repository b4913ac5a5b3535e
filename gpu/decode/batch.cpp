#include "gpu/decode/batch.h"

#include <cstring>

namespace memx::gpu::decode {

static_assert(kPageBytes == kPageSize);

bool kernel_decodes(Codec codec) {
  return codec == Codec::kRaw || codec == Codec::kZero || codec == Codec::kTiered ||
         codec == Codec::kByteSplit || codec == Codec::kBitPlanes || codec == Codec::kPacked;
}

BatchWriter::BatchWriter(MutableBytes room, size_t pages)
    : room_(room),
      pages_(pages),
      table_size_(batch_bound(pages) - pages * kPageSize),
      size_(table_size_) {
  MEMX_CHECK(room.size() >= batch_bound(pages));
}

void BatchWriter::add(EncodedPage page) {
  MEMX_CHECK(added_ < pages_ && page.bytes.size() <= kPageSize);
  const PageEntry entry{static_cast<uint32_t>(size_), static_cast<uint16_t>(page.bytes.size()),
                        static_cast<uint8_t>(page.codec)};
  std::memcpy(&room_[added_ * sizeof entry], &entry, sizeof entry);
  if (!page.bytes.empty()) std::memcpy(&room_[size_], page.bytes.data(), page.bytes.size());

  plain_ = plain_ && page.codec == Codec::kRaw && plain_size_ == added_ * kPageSize;
  plain_size_ += page.bytes.size();
  size_ += round_up(page.bytes.size(), kAlignment);
  ++added_;
}

Bytes BatchWriter::batch() const {
  MEMX_CHECK(added_ == pages_);
  return room_.first(size_);
}

std::optional<Bytes> BatchWriter::plain() const {
  if (!plain_) return std::nullopt;
  return batch().subspan(table_size_, plain_size_);
}

}  // namespace memx::gpu::decode
