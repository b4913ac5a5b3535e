// An image that shows ranges of one file as mmap() would.
#pragma once

#include <mutex>

#include "capsule/view/mappable_file.h"
#include "capsule/view/splicer.h"
#include "capsule/view/use_order.h"

namespace memx {

class PackedFile;

/// Each range is a *window*, which begins at a page. All else is zeros, also where a window reaches
/// past the end of the file. Thread-safe.
class FileView final : public Image {
 public:
  /// With just that window. Its tensors are the file's, as far as they lie in it, and are not
  /// aligned: neighbours may share a page.
  FileView(std::shared_ptr<const MappableFile> file, uint64_t offset, uint64_t size);
  /// With room for windows to be added, and no tensors.
  FileView(std::shared_ptr<const MappableFile> file, uint64_t page_count);

  /// Returns the window's pages, or nothing if there is no room. Whatever has been loaded of them
  /// is out of date.
  std::optional<PageRange> add_window(uint64_t offset, uint64_t size);
  const UseOrder& use_order() const { return use_order_; }

  const std::string& path() const override { return file_->contents().name; }
  const std::vector<Tensor>& tensors() const override { return tensors_; }
  uint64_t page_count() const override { return page_count_; }
  uint64_t stored_bytes() const override;
  size_t footprint() const override;
  size_t records_size() const override;
  Status locate(PageRange pages, std::vector<Piece>& pieces) const override;
  void fetch_index(PageRange pages, IndexFetch& fetch) const override;
  void limit_index(size_t bytes) const override { file_->limit_index(bytes); }
  Status check_reads(std::span<const Transfer> reads, Time begun) const override {
    return file_->check_reads(reads, begun);
  }
  bool describe(Provenance& provenance) const override;

  /// Whether a page is made of its pieces by splice(), and not by PageBatch.
  bool is_spliced() const { return packed_ != nullptr; }
  Status splice(uint64_t page, std::span<const Transfer> reads, Splicer& splicer,
                PageOut out) const;

 private:
  struct Window {
    uint64_t first_page;
    /// Cut off at the end of the file.
    MappableFile::Slice bytes;
  };

  MappableFile::Slice slice_of(uint64_t page) const;

  const std::shared_ptr<const MappableFile> file_;
  const PackedFile* const packed_;
  const uint64_t page_count_;
  std::vector<Tensor> tensors_;
  UseOrder use_order_;

  /// Guards the two below.
  mutable std::mutex mutex_;
  /// Ascending.
  std::vector<Window> windows_;
  uint64_t pages_taken_ = 0;
};

}  // namespace memx
