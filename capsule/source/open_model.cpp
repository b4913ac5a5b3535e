#include "capsule/source/open_model.h"

#include <algorithm>
#include <filesystem>

#include "capsule/source/gguf.h"
#include "capsule/source/joined_image.h"
#include "capsule/source/kind.h"
#include "capsule/source/plain_image.h"
#include "capsule/source/safetensors.h"
#include "capsule/source/survey.h"
#include "capsule/stored_contents.h"

namespace memx {
namespace {

void list_stored_files(const CapsulePart& part, const Source& beside,
                       std::vector<ModelFile>& files) {
  const Capsule& capsule = *part.capsule;
  for (const StoredFile& file : capsule.files()) {
    // A file in the folder hides one of the same name in a capsule there.
    const std::string path = part.prefix + file.path;
    if (std::ranges::binary_search(beside.files, path, {}, &SourceFile::path)) continue;
    const bool has_tensors = std::ranges::any_of(file.segments, [&](const FileSegment& segment) {
      return segment.offset < capsule.page_count() * kPageSize;
    });
    files.push_back({path, capsule.path(), has_tensors, stored_contents(capsule, file)});
  }
}

Contents opened_on_demand(SourceFile file) {
  // The process may have changed its folder by then.
  std::error_code stays_relative;
  const std::string absolute = std::filesystem::absolute(file.location, stays_relative);
  if (!stays_relative) file.location = absolute;
  return {file.location, file.stamp.size, [file](uint64_t offset, MutableBytes out) -> Status {
            MEMX_ASSIGN(const sys::File open,
                        file.open_if_unwritten(sys::File::Caching::kBuffered));
            return open.read(offset, out);
          }};
}

Contents kept_open(const PlainImage& image, size_t position, const SourceFile& file) {
  return {file.location, file.stamp.size, [&image, position](uint64_t offset, MutableBytes out) {
            return image.read(position, offset, out);
          }};
}

void list_plain_files(const Source& source, const PlainImage& image,
                      std::vector<ModelFile>& files) {
  for (size_t position = 0; position < source.files.size(); ++position) {
    const SourceFile& file = source.files[position];
    const bool open = image.file(position) != nullptr;
    files.push_back({file.path, file.location, open,
                     open ? kept_open(image, position, file) : opened_on_demand(file)});
  }
}

std::unique_ptr<Image> join(Survey& survey, std::unique_ptr<PlainImage> plain) {
  if (survey.capsules.empty()) return plain;
  if (survey.is_one_capsule) return std::move(survey.capsules.front().capsule);
  auto joined = std::make_unique<JoinedImage>(survey.source.path);
  std::vector<Tensor> plain_tensors = plain->tensors();
  joined->append(std::move(plain), std::move(plain_tensors));
  for (CapsulePart& part : survey.capsules) {
    joined->append(std::move(part.capsule), std::move(part.tensors));
  }
  return joined;
}

}  // namespace

Result<OpenModel> OpenModel::open(const std::string& path) {
  MEMX_ASSIGN(Survey survey, Survey::of(path, Links::kAll));
  MEMX_ASSIGN(std::unique_ptr<PlainImage> plain, PlainImage::open(survey.source));
  std::vector<ModelFile> files;
  list_plain_files(survey.source, *plain, files);
  for (const CapsulePart& part : survey.capsules) list_stored_files(part, survey.source, files);
  std::ranges::sort(files, {}, &ModelFile::path);
  files.erase(std::ranges::unique(files, {}, &ModelFile::path).begin(), files.end());
  return OpenModel{join(survey, std::move(plain)), std::move(files)};
}

Result<std::string> read_metadata(const std::vector<ModelFile>& files) {
  for (const ModelFile& file : files) {
    // The first part of a split GGUF model may have nothing but the metadata.
    if (!file.has_tensors && !file.path.ends_with(".gguf") && files.size() > 1) continue;
    MEMX_ASSIGN(const Kind kind, kind_of(file.contents));
    if (kind == Kind::kGguf) return read_gguf_metadata(file.contents);
    if (kind == Kind::kSafetensors) return read_safetensors_metadata(file.contents);
  }
  return "{}";
}

}  // namespace memx
