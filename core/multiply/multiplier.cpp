#include "core/multiply/multiplier.h"

#include <algorithm>

#include "core/codec/packed.h"

namespace memx::multiply {
namespace {

/// Larger groups take more staging, but many vectors, or the chain, need whole bands to be fast.
size_t rows_in_group(const Product& product) {
  const bool in_bands = product.vector_count > 1 || product.order == Order::kChain;
  return std::min(product.rows, in_bands ? kBandRows : 2);
}

}  // namespace

void multiply_plain(const Bf16* matrix, const Product& product, const Kernels& kernels) {
  Workspace workspace;
  if (product.rows > 0) kernels.of(product.order).plain(matrix, product, workspace);
}

Multiplier::Multiplier(const Product& product, size_t offset, Decoder& decoder,
                       const Kernels& kernels)
    : product_(product),
      kernel_(kernels.of(product.order)),
      decoder_(decoder),
      group_size_(rows_in_group(product) * product.row_size()),
      reads_packed_(kernel_.packed != nullptr && offset % kPlainBlockSize == 0 &&
                    product.columns % kBlock == 0),
      start_(offset),
      end_(offset + product.rows * product.row_size()) {
  MEMX_CHECK(group_size_ > 0 && offset < kPageSize && offset % sizeof(Bf16) == 0);
}

Status Multiplier::take(std::span<const EncodedPage> pages) {
  MEMX_CHECK(pages.size() <= divide_up(end_, kPageSize));
  // A packed page is parsed from its end. Asked for together, those cost one wait for memory.
  for (const EncodedPage& page : pages) {
    if (page.codec != Codec::kPacked || page.bytes.size() < 128) continue;
    __builtin_prefetch(&page.bytes.back());
    __builtin_prefetch(&page.bytes.back() - 64);
  }
  while (!pages.empty()) {
    const size_t in_place = std::max(count_plain(pages), parse_packed(pages));
    const auto run = pages.first(std::max<size_t>(in_place, 1));
    MEMX_TRY(in_place > 0 ? take_in_place(run) : stage(run, start_, bytes_needed(0)));
    start_ = 0;
    end_ = left_after(end_, run.size() * kPageSize);
    pages = pages.subspan(run.size());
  }
  return {};
}

size_t Multiplier::bytes_needed(size_t page) const {
  return std::min(kPageSize, end_ - page * kPageSize);
}

size_t Multiplier::count_plain(std::span<const EncodedPage> pages) const {
  const auto first = reinterpret_cast<uintptr_t>(pages[0].bytes.data());
  if (first % sizeof(Bf16) != 0) return 0;
  size_t count = 0;
  for (const auto& [codec, bytes] : pages) {
    const bool adjacent = reinterpret_cast<uintptr_t>(bytes.data()) == first + count * kPageSize;
    if (codec != Codec::kRaw || !adjacent || bytes.size() < bytes_needed(count)) break;
    ++count;
  }
  return count;
}

size_t Multiplier::parse_packed(std::span<const EncodedPage> pages) {
  parsed_.clear();
  for (const auto& [codec, bytes] : pages) {
    if (codec != Codec::kPacked || !reads_packed_) break;
    const auto page =
        codecs::parse_packed({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
    // The decoder reports a page that is not valid, and supplies the zeros that a short one omits.
    if (!page || page->block_count * kPlainBlockSize < bytes_needed(parsed_.size())) break;
    parsed_.reserve(pages.size());
    parsed_.push_back(*page);
  }
  return parsed_.size();
}

Status Multiplier::take_in_place(std::span<const EncodedPage> run) {
  const size_t end = std::min(end_, run.size() * kPageSize);
  const size_t from = staged_ == 0 ? start_ : std::min(end, start_ + group_size_ - staged_);
  MEMX_TRY(stage(run, start_, from));

  const Product part = next_rows(end - from);
  if (part.rows > 0 && run[0].codec == Codec::kPacked) {
    kernel_.packed({parsed_, from / kPlainBlockSize}, part, workspace_);
  } else if (part.rows > 0) {
    kernel_.plain(reinterpret_cast<const Bf16*>(run[0].bytes.data() + from), part, workspace_);
  }
  return stage(run, from + part.rows * part.row_size(), end);
}

Status Multiplier::stage(std::span<const EncodedPage> pages, size_t from, size_t to) {
  while (from < to) {
    auto* staging = staging_.reserve<std::byte>(group_size_ + kPageSize);
    const size_t skipped = from % kPageSize;
    const size_t size = std::min(to - from, kPageSize - skipped);
    std::byte* free = staging + staged_;
    MEMX_TRY(decoder_.decode(pages[from / kPageSize], PageOut(free, kPageSize)));
    if (skipped > 0) std::memmove(free, free + skipped, size);
    from += size;
    staged_ += size;

    const Product part = next_rows(staged_);
    if (part.rows == 0) continue;
    kernel_.plain(reinterpret_cast<const Bf16*>(staging), part, workspace_);
    const size_t used = part.rows * part.row_size();
    staged_ -= used;
    std::memmove(staging, staging + used, staged_);
  }
  return {};
}

Product Multiplier::next_rows(size_t size) {
  const bool is_all = size == (product_.rows - rows_done_) * product_.row_size();
  const size_t rows = (is_all ? size : round_down(size, group_size_)) / product_.row_size();
  rows_done_ += rows;
  return product_.part(rows_done_ - rows, rows);
}

}  // namespace memx::multiply
