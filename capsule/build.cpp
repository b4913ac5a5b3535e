#include "capsule/build.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <mutex>

#include "capsule/capsule_writer.h"
#include "capsule/layout.h"
#include "core/sys/thread.h"

namespace memx {
namespace {

// Each holds a frame and an encoder. More would only wait for the disk.
constexpr unsigned kMaxThreads = 16;

// Gives the files' bytes outside their tensors a place after the image, as further extents. Returns
// the segments that make up each file.
std::vector<StoredFile> place_other_bytes(Layout& layout, const std::vector<SourceFile>& files) {
  std::vector<Extent> in_file_order = layout.extents;
  std::ranges::sort(in_file_order, {},
                    [](const Extent& e) { return std::pair(e.file, e.file_offset); });
  auto next = in_file_order.begin();
  uint64_t next_place = layout.page_count * kPageSize;
  std::vector<StoredFile> stored;
  for (uint32_t file = 0; file < files.size(); ++file) {
    std::vector<FileSegment> segments;
    uint64_t position = 0;
    const auto add = [&](const Extent& extent) {
      if (segments.empty() || segments.back().offset + segments.back().size != extent.offset) {
        segments.push_back({extent.offset, 0});
      }
      segments.back().size += extent.size;
      position += extent.size;
    };
    const auto add_other_bytes_until = [&](uint64_t end) {
      if (position == end) return;
      layout.extents.push_back({next_place, end - position, position, Hint(), file});
      next_place = layout.extents.back().end();
      add(layout.extents.back());
    };
    for (; next != in_file_order.end() && next->file == file; ++next) {
      add_other_bytes_until(next->file_offset);
      add(*next);
    }
    add_other_bytes_until(files[file].stamp.size);
    stored.push_back({files[file].path, std::move(segments)});
  }
  return stored;
}

// Reads and encodes up to a frame of pages. One per thread.
class FrameEncoder {
 public:
  FrameEncoder(const Source& source, const Layout& layout) : reader_(source), layout_(layout) {}

  Status encode(PageRange pages) {
    MEMX_TRY(read(pages));
    encoded_.clear();
    for (uint64_t page = pages.first; page < pages.end(); ++page) {
      const std::span extents = layout_.touching({page, 1});
      std::byte* const start = &frame_[(page - pages.first) * kPageSize];
      const size_t size = extents.back().within({page, 1}).end() - page * kPageSize;
      // A shared page is encoded as its largest tensor would be.
      const Hint hint = std::ranges::max(extents, {}, &Extent::size).hint;
      const EncodedPage result = encoder_.encode({start, size}, hint);
      // The plain bytes are no longer needed, so their place keeps the result.
      if (!result.bytes.empty() && result.bytes.data() != start) {
        std::memcpy(start, result.bytes.data(), result.bytes.size());
      }
      encoded_.push_back({result.codec, {start, result.bytes.size()}});
    }
    return {};
  }

  const std::vector<EncodedPage>& encoded() const { return encoded_; }

 private:
  Status read(PageRange pages) {
    size_t filled = 0;
    for (const Extent& whole : layout_.touching(pages)) {
      const Extent extent = whole.within(pages);
      const size_t at = extent.offset - pages.first * kPageSize;
      std::memset(&frame_[filled], 0, at - filled);
      MEMX_TRY(reader_.read(extent.file, extent.file_offset,
                            std::span(frame_).subspan(at, extent.size)));
      filled = at + extent.size;
    }
    return {};
  }

  SourceReader reader_;
  const Layout& layout_;
  Encoder encoder_;
  std::vector<std::byte> frame_ = std::vector<std::byte>(kFrameSize);
  std::vector<EncodedPage> encoded_;
};

// Threads take frames as they come, and write them in turn.
class Pipeline {
 public:
  Pipeline(const Source& source, const Layout& layout, CapsuleWriter& writer)
      : source_(source),
        layout_(layout),
        writer_(writer),
        total_pages_(divide_up(layout.extents.back().end(), kPageSize)) {}

  Status run(unsigned threads) {
    std::vector<std::thread> helpers;
    while (helpers.size() + 1 <
           std::min<uint64_t>(threads, divide_up(total_pages_, kPagesPerFrame))) {
      Result<std::thread> helper = sys::start_thread("memx-build", [this] { work(); });
      // Fewer threads write the same capsule.
      if (!helper.ok()) break;
      helpers.push_back(*std::move(helper));
    }
    work();
    for (std::thread& helper : helpers) helper.join();
    return failure_;
  }

 private:
  void work() {
    FrameEncoder frame(source_, layout_);
    for (uint64_t first; (first = next_to_take_.fetch_add(kPagesPerFrame)) < total_pages_;) {
      const PageRange pages{first, std::min(kPagesPerFrame, total_pages_ - first)};
      const Status encoded = frame.encode(pages);
      std::unique_lock lock(mutex_);
      turn_.wait(lock, [&] { return next_to_write_ == first || !failure_.ok(); });
      if (!failure_.ok()) return;
      failure_ = encoded.ok() ? write(frame.encoded()) : encoded;
      turn_.notify_all();
    }
  }

  Status write(const std::vector<EncodedPage>& pages) {
    for (const EncodedPage& page : pages) {
      const bool in_image = next_to_write_++ < layout_.page_count;
      MEMX_TRY(in_image ? writer_.append(page) : writer_.append_extra(page));
    }
    return {};
  }

  const Source& source_;
  const Layout& layout_;
  CapsuleWriter& writer_;
  const uint64_t total_pages_;
  std::atomic<uint64_t> next_to_take_ = 0;

  // Guards writer_ and what follows.
  std::mutex mutex_;
  std::condition_variable turn_;
  uint64_t next_to_write_ = 0;
  Status failure_;
};

}  // namespace

Result<BuildReport> build_capsule(const std::string& source, const std::string& output,
                                  const BuildOptions& options) {
  MEMX_ASSIGN(Source opened, Source::open(source));
  return build_capsule(std::move(opened), output, options);
}

Result<BuildReport> build_capsule(Source source, const std::string& output,
                                  const BuildOptions& options) {
  if (source.file_at(output) != nullptr) {
    return fail(EINVAL, "{}: is the source itself; choose another output", output);
  }
  MEMX_ASSIGN(CapsuleWriter writer, CapsuleWriter::create(output, options.existing));

  Layout layout = Layout::of(std::move(source.tensors));
  const size_t tensor_count = layout.tensors.size();
  for (Tensor& tensor : std::exchange(layout.tensors, {})) writer.add_tensor(std::move(tensor));
  for (StoredFile& file : place_other_bytes(layout, source.files)) writer.add_file(std::move(file));

  // One more than the cores, since at any time one of them is waiting for the disk.
  const unsigned threads = options.threads != 0 ? options.threads : sys::usable_cores() + 1;
  const Status written = Pipeline(source, layout, writer).run(std::min(threads, kMaxThreads));
  // First, because a change also explains a failed read.
  MEMX_TRY(source.check_unchanged());
  MEMX_TRY(written);
  MEMX_ASSIGN(const uint64_t capsule_size, writer.finish());
  return BuildReport{source.size(), capsule_size, tensor_count};
}

}  // namespace memx
