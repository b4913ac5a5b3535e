#include "tools/memx-capsule/breakdown.h"

#include <algorithm>

namespace memx::tool {
namespace {

uint64_t bytes_in_page(const Tensor& tensor, uint64_t page) {
  return left_after(std::min(tensor.offset + tensor.size, (page + 1) * kPageSize),
                    std::max(tensor.offset, page * kPageSize));
}

// Takes the pages in order. Not thread-safe.
class Tally {
 public:
  explicit Tally(const std::vector<Tensor>& tensors) : tensors_(tensors) {
    result_.stored_by_tensor.resize(tensors.size());
  }

  void add(const Piece& piece) {
    const bool repeats = piece.size > 0 && piece.offset < data_end_;
    const uint64_t stored = repeats ? 0 : piece.size;
    data_end_ += stored;
    const uint64_t in_tensors = share_out(piece.page, stored);
    Portion& codec = result_.codecs[repeats ? "duplicate" : codec_name(piece.codec)];
    ++codec.count;
    codec.plain += in_tensors > 0 ? in_tensors : kPageSize;
    codec.stored += stored;
  }

  Breakdown finish() {
    result_.dtypes = portions_by_dtype(tensors_, result_.stored_by_tensor);
    return std::move(result_);
  }

 private:
  // Returns how many of the page's bytes are in tensors.
  uint64_t share_out(uint64_t page, uint64_t stored) {
    while (first_ < tensors_.size() &&
           tensors_[first_].offset + tensors_[first_].size <= page * kPageSize) {
      ++first_;
    }
    uint64_t plain = 0;
    size_t end = first_;
    for (; end < tensors_.size() && tensors_[end].offset < (page + 1) * kPageSize; ++end) {
      plain += bytes_in_page(tensors_[end], page);
    }
    // Each takes its share of what is left, so rounding loses nothing.
    for (uint64_t position = first_, plain_left = plain; plain_left > 0; ++position) {
      const uint64_t own = bytes_in_page(tensors_[position], page);
      const uint64_t share = stored * own / plain_left;
      result_.stored_by_tensor[position] += share;
      stored -= share;
      plain_left -= own;
    }
    return plain;
  }

  const std::vector<Tensor>& tensors_;
  Breakdown result_;
  /// Tensors before this one end before the current page.
  size_t first_ = 0;
  uint64_t data_end_ = sizeof(format::Header);
};

}  // namespace

std::map<std::string, Portion> portions_by_dtype(const std::vector<Tensor>& tensors,
                                                 std::span<const uint64_t> stored) {
  std::map<std::string, Portion> portions;
  for (size_t position = 0; position < tensors.size(); ++position) {
    Portion& dtype = portions[tensors[position].dtype];
    ++dtype.count;
    dtype.plain += tensors[position].size;
    if (!stored.empty()) dtype.stored += stored[position];
  }
  return portions;
}

Result<Breakdown> Breakdown::of(const Capsule& capsule) {
  Tally tally(capsule.tensors());
  std::vector<Piece> pieces;
  for (uint64_t page = 0; page < capsule.page_count(); ++page) {
    pieces.clear();
    MEMX_TRY(capsule.locate({page, 1}, pieces));
    tally.add(pieces.empty() ? Piece{.page = page, .codec = Codec::kZero, .checksum = {}}
                             : pieces.front());
  }
  return tally.finish();
}

}  // namespace memx::tool
