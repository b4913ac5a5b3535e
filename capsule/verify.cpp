#include "capsule/verify.h"

#include <algorithm>
#include <cstring>

#include "capsule/file_map.h"
#include "capsule/frame_jobs.h"
#include "capsule/page_reader.h"

namespace memx {
namespace {

// Each page is stored where the last one ended, or repeats bytes from before that. Not thread-safe.
class Coverage {
 public:
  explicit Coverage(const Capsule& capsule) : capsule_(capsule) {}

  Status add(PageRange pages) {
    std::vector<Piece> pieces;
    MEMX_TRY(capsule_.locate(pages, pieces));
    for (const Piece& piece : pieces) {
      if (piece.offset == data_end_) data_end_ += piece.size;
      if (piece.offset + piece.size > data_end_) {
        return fail(EINVAL, "{}: page {} is stored out of order", capsule_.path(), piece.page);
      }
      if (piece.page < capsule_.page_count()) image_end_ = data_end_;
    }
    return {};
  }

  Status check_complete() const {
    const format::Header& header = capsule_.header();
    if (data_end_ == header.catalog_offset() &&
        image_end_ == sizeof header + header.image_data_size) {
      return {};
    }
    return fail(EINVAL, "{}: the pages do not add up to the sizes in the header", capsule_.path());
  }

 private:
  const Capsule& capsule_;
  uint64_t data_end_ = sizeof(format::Header);
  uint64_t image_end_ = sizeof(format::Header);
};

class CheckJob final : public FrameJob {
 public:
  CheckJob(const Capsule& capsule, const VerifyOptions& options, const FileMap& compared,
           Coverage& coverage)
      : capsule_(capsule), options_(options), compared_(compared), coverage_(coverage) {
    if (options.source != nullptr) source_reader_.emplace(*options.source);
  }

  Status prepare(PageRange pages) override {
    MEMX_TRY(reader_.read(pages, std::span(frame_).first(pages.count * kPageSize)));
    if (!source_reader_) return {};
    for (const Extent& part : compared_.parts_in(pages)) {
      MEMX_TRY(compare(*source_reader_, part, &frame_[part.offset - pages.first * kPageSize]));
    }
    return {};
  }

  Status commit(PageRange pages) override {
    MEMX_TRY(coverage_.add(pages));
    return options_.progress("checking", pages.end() * kPageSize,
                             capsule_.header().total_pages() * kPageSize);
  }

 private:
  Status compare(SourceReader& source, const Extent& part, const std::byte* decoded) {
    for (size_t at = 0; at < part.size; at += original_.size()) {
      const size_t size = std::min(original_.size(), part.size - at);
      MEMX_TRY(source.read(part.file, part.file_offset + at, {original_.data(), size}));
      if (std::memcmp(original_.data(), decoded + at, size) == 0) continue;
      const auto same = std::mismatch(decoded + at, decoded + at + size, original_.begin());
      return fail(EIO, "{}: differs from {} at byte {}", capsule_.path(),
                  options_.source->files[part.file].location,
                  part.file_offset + (same.first - decoded));
    }
    return {};
  }

  const Capsule& capsule_;
  const VerifyOptions& options_;
  const FileMap& compared_;
  Coverage& coverage_;
  PageReader reader_{capsule_};
  std::optional<SourceReader> source_reader_;
  std::vector<std::byte> frame_ = std::vector<std::byte>(kFrameSize);
  std::vector<std::byte> original_ = std::vector<std::byte>(256 * kKiB);
};

Status compare_names_and_sizes(const Capsule& capsule, const Source& source) {
  const auto alike = [](const StoredFile& stored, const SourceFile& file) {
    return stored.path == file.path && stored.size() == file.stamp.size;
  };
  if (std::ranges::equal(capsule.files(), source.files, alike)) return {};
  return fail(EIO, "{}: differs from {} in the names or sizes of its files", capsule.path(),
              source.path);
}

}  // namespace

Status verify_capsule(const Capsule& capsule, const VerifyOptions& options) {
  const bool compares = options.source != nullptr;
  if (compares) MEMX_TRY(compare_names_and_sizes(capsule, *options.source));
  const FileMap compared(std::span(capsule.files()).first(compares ? capsule.files().size() : 0));
  Coverage coverage(capsule);
  MEMX_TRY(run_frame_jobs(capsule.header().total_pages(), options.threads, [&] {
    return std::make_unique<CheckJob>(capsule, options, compared, coverage);
  }));
  return coverage.check_complete();
}

}  // namespace memx
