#include "capsule/image.h"

#include "capsule/capsule.h"
#include "capsule/layout.h"
#include "capsule/source/safetensors.h"
#include "capsule/tensor.h"

namespace memx {
namespace {

// A model's own file, served as it is. Immutable.
class PlainImage final : public Image {
 public:
  PlainImage(sys::File file, sys::FileStamp stamp, Layout layout)
      : file_(std::move(file)), stamp_(stamp), layout_(std::move(layout)) {
    for (const Extent& extent : layout_.extents) stored_bytes_ += extent.size;
  }

  const std::string& path() const override { return file_.path(); }
  const std::vector<Tensor>& tensors() const override { return layout_.tensors; }
  uint64_t page_count() const override { return layout_.page_count; }
  uint64_t stored_bytes() const override { return stored_bytes_; }
  bool can_locate_at_once(PageRange) const override { return true; }

  size_t footprint() const override {
    return sizeof *this + footprint_of(tensors()) + layout_.extents.capacity() * sizeof(Extent);
  }

  Status locate(PageRange pages, std::vector<Piece>& pieces) const override {
    MEMX_CHECK(pages.end() <= page_count());
    for (const Extent& whole : layout_.touching(pages)) {
      const Extent extent = whole.within(pages);
      const PageRange touched = PageRange::covering(extent.offset, extent.size);
      for (uint64_t page = touched.first; page < touched.end(); ++page) {
        const Extent part = extent.within({page, 1});
        pieces.push_back({.page = page,
                          .file = &file_,
                          .offset = part.file_offset,
                          .size = static_cast<uint32_t>(part.size),
                          .at = static_cast<uint32_t>(part.offset % kPageSize),
                          .checksum = std::nullopt});
      }
    }
    return {};
  }

  // A write sets the time before it changes any byte. Renaming or deleting the file does not.
  Status check_unchanged() const override {
    MEMX_ASSIGN(const sys::FileStamp now, file_.stamp());
    if (now.size == stamp_.size && now.modified_ns == stamp_.modified_ns) return {};
    return fail(EIO,
                "{}: was changed while it was open; replace a model by renaming a new file over it",
                path());
  }

 private:
  const sys::File file_;
  const sys::FileStamp stamp_;
  const Layout layout_;
  uint64_t stored_bytes_ = 0;
};

}  // namespace

Result<std::unique_ptr<Image>> open_image(const std::string& path) {
  MEMX_ASSIGN(sys::File file, sys::File::open(path, sys::File::Caching::kDirect));
  MEMX_ASSIGN(const bool is_capsule, format::has_magic(file));
  if (is_capsule) {
    MEMX_ASSIGN(auto capsule, Capsule::open(std::move(file)));
    return capsule;
  }
  MEMX_ASSIGN(const sys::FileStamp stamp, file.stamp());
  MEMX_ASSIGN(auto tensors, read_safetensors(file));
  return std::make_unique<PlainImage>(std::move(file), stamp, Layout::of(std::move(tensors)));
}

}  // namespace memx
