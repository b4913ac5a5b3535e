#include "capsule/extract.h"

#include <algorithm>
#include <filesystem>

#include "capsule/layout.h"
#include "capsule/page_reader.h"

namespace memx {
namespace {

struct Destination {
  sys::Folder folder;
  std::string name;
};

Result<Destination> find_destination(const std::string& root, const StoredFile& file) {
  const std::filesystem::path path(file.path);
  MEMX_ASSIGN(sys::Folder folder, sys::Folder::make(root));
  for (const std::filesystem::path& part : path.parent_path()) {
    MEMX_ASSIGN(folder, folder.make_child(part));
  }
  return Destination{std::move(folder), path.filename()};
}

// In page order, so that the capsule is read from front to back and each frame once.
std::vector<Extent> extents_of(const StoredFile& file) {
  std::vector<Extent> extents;
  uint64_t position = 0;
  for (const FileSegment& segment : file.segments) {
    if (segment.size != 0) extents.push_back({segment.offset, segment.size, position, Hint()});
    position += segment.size;
  }
  std::ranges::sort(extents, {}, &Extent::offset);
  return extents;
}

Status copy_out(const Capsule& capsule, const StoredFile& file, sys::PendingFile& output) {
  PageReader reader(capsule);
  std::vector<std::byte> frame(kFrameSize);
  PageRange held;
  for (const Extent& extent : extents_of(file)) {
    const PageRange pages = PageRange::covering(extent.offset, extent.size);
    for (uint64_t page = pages.first; page < pages.end(); page = held.end()) {
      if (page < held.first || page >= held.end()) {
        held = {page, std::min(kPagesPerFrame, capsule.header().total_pages() - page)};
        MEMX_TRY(reader.read(held, std::span(frame).first(held.count * kPageSize)));
      }
      const Extent part = extent.within(held);
      const size_t at = part.offset - held.first * kPageSize;
      MEMX_TRY(output.write(part.file_offset, Bytes(frame).subspan(at, part.size)));
    }
  }
  return {};
}

}  // namespace

Status extract_capsule(const Capsule& capsule, const std::string& folder, sys::Existing existing) {
  if (capsule.files().empty()) {
    return fail(EINVAL, "{}: was not built from files, so there is nothing to extract",
                capsule.path());
  }
  for (const StoredFile& file : capsule.files()) {
    MEMX_ASSIGN(const Destination place, find_destination(folder, file));
    if (const std::string path = place.folder.path_of(place.name); capsule.file().is_at(path)) {
      return fail(EINVAL, "{}: is the capsule itself; choose another folder", path);
    }
    MEMX_TRY(place.folder.check_name(place.name, existing));
  }
  for (const StoredFile& file : capsule.files()) {
    MEMX_ASSIGN(Destination place, find_destination(folder, file));
    MEMX_ASSIGN(auto output,
                sys::PendingFile::create(std::move(place.folder), place.name, existing));
    MEMX_TRY(copy_out(capsule, file, output));
    MEMX_TRY(output.publish());
  }
  return {};
}

}  // namespace memx
