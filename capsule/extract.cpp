#include "capsule/extract.h"

#include <algorithm>

#include "capsule/file_map.h"
#include "capsule/frame_jobs.h"
#include "capsule/page_reader.h"
#include "core/sys/pending_tree.h"

namespace memx {
namespace {

struct Output {
  sys::PendingFile* file;
  uint64_t unwritten;
};

// Files that are open together, and are filled in one pass over the capsule.
struct Batch {
  FileMap map;
  std::vector<Output> outputs;
  std::function<Status(uint64_t bytes)> count_written;
};

class WriteJob final : public FrameJob {
 public:
  WriteJob(const Capsule& capsule, Batch& batch) : batch_(batch), reader_(capsule) {}

  Status prepare(PageRange pages) override {
    parts_ = batch_.map.parts_in(pages);
    if (parts_.empty()) return {};
    return reader_.read(pages, std::span(frame_).first(pages.count * kPageSize));
  }

  Status commit(PageRange pages) override {
    uint64_t written = 0;
    for (const Extent& part : parts_) {
      Output& output = batch_.outputs[part.file];
      const size_t at = part.offset - pages.first * kPageSize;
      MEMX_TRY(output.file->write(part.file_offset, Bytes(frame_).subspan(at, part.size)));
      output.unwritten -= part.size;
      if (output.unwritten == 0) MEMX_TRY(output.file->sync());
      written += part.size;
    }
    return batch_.count_written(written);
  }

 private:
  Batch& batch_;
  PageReader reader_;
  std::vector<std::byte> frame_ = std::vector<std::byte>(kFrameSize);
  std::vector<Extent> parts_;
};

Status check_destinations(const Capsule& capsule, sys::PendingTree& tree) {
  for (const StoredFile& file : capsule.files()) {
    if (const std::string path = tree.path_of(file.path); capsule.file().is_at(path)) {
      return fail(EINVAL, "{}: is the capsule itself; choose another folder", path);
    }
    MEMX_TRY(tree.check(file.path));
  }
  return {};
}

}  // namespace

Status extract_capsule(const Capsule& capsule, const std::string& folder, sys::Existing existing,
                       const Progress& progress) {
  if (capsule.files().empty()) {
    return fail(EINVAL, "{}: was not built from files, so there is nothing to extract",
                capsule.path());
  }
  MEMX_ASSIGN(auto tree, sys::PendingTree::create(folder, existing));
  MEMX_TRY(check_destinations(capsule, tree));

  uint64_t done = 0;
  uint64_t total = 0;
  for (const StoredFile& file : capsule.files()) total += file.size();
  const auto count = [&](uint64_t bytes) { return progress("extracting", done += bytes, total); };

  for (std::span rest(capsule.files()); !rest.empty();) {
    MEMX_TRY(tree.set_aside());
    const std::span files = rest.first(std::min(rest.size(), sys::PendingTree::most_open()));
    rest = rest.subspan(files.size());
    Batch batch{FileMap(files), {}, count};
    for (const StoredFile& file : files) {
      MEMX_ASSIGN(sys::PendingFile* const output, tree.add(file.path));
      batch.outputs.push_back({output, file.size()});
    }
    MEMX_TRY(run_frame_jobs(capsule.header().total_pages(), 0,
                            [&] { return std::make_unique<WriteJob>(capsule, batch); }));
  }
  return tree.publish();
}

}  // namespace memx
