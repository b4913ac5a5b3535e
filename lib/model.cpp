#include "lib/model.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "capsule/printable.h"
#include "core/sys/descriptor_limit.h"
#include "lib/arguments.h"
#include "lib/process.h"

namespace memx {
namespace {

constinit std::atomic<int> open_models = 0;

}  // namespace

Status naming(const std::string& path, const Status& status) {
  return status.message().find(path) == std::string_view::npos ? status.in(path) : status;
}

Result<std::unique_ptr<Model>> Model::open(const std::string& path, bool writable) {
  // The file comes first, so that a bad one starts no threads and fixes no settings.
  MEMX_ASSIGN(OpenModel opened, OpenModel::open(path));
  for (const Tensor& tensor : opened.image->tensors()) {
    // As a C string it would be some other tensor's name.
    if (tensor.name.find('\0') != std::string::npos) {
      return fail(EINVAL, "{}: the tensor name \"{}\" contains a NUL", path,
                  printable(tensor.name));
    }
  }
  const Result<Pager*> pager = process_pager();
  if (!pager.ok()) return pager.status().in(path);
  const Image& shown = *opened.image;
  Result<std::unique_ptr<Space>> space = (*pager)->map_image(std::move(opened.image), writable);
  if (!space.ok()) return naming(path, space.status());
  return std::unique_ptr<Model>(
      new Model(**pager, shown, *std::move(space), std::move(opened.files)));
}

Model::Model(Pager& pager, const Image& image, std::unique_ptr<Space> space,
             std::vector<ModelFile> files)
    : pager_(pager),
      image_(image),
      space_(std::move(space)),
      by_name_(tensor_count()),
      files_(std::move(files)) {
  std::iota(by_name_.begin(), by_name_.end(), size_t{0});
  std::ranges::sort(by_name_, {}, [this](size_t index) { return name_at(index); });
  // Each has a descriptor, and a server may open a thousand saved conversations.
  constexpr int kManyModels = 32;
  if (const int count = ++open_models; count >= kManyModels) sys::keep_descriptors_spare(count);
}

Model::~Model() { --open_models; }

Result<memx_tensor_info_t> Model::tensor_at(size_t index) const {
  if (index >= tensor_count()) {
    return fail(ERANGE, "{}: there is no tensor {}; the model has {}", image_.path(), index,
                tensor_count());
  }
  const Tensor& tensor = tensors()[index];
  return memx_tensor_info_t{.struct_size = sizeof(memx_tensor_info_t),
                            .name = tensor.name.c_str(),
                            .dtype = tensor.dtype.c_str(),
                            .rank = tensor.shape.size(),
                            .shape = tensor.shape.data(),
                            .data = space_->data() + tensor.offset,
                            .size = tensor.size};
}

Result<memx_tensor_info_t> Model::find_tensor(std::string_view name) const {
  const auto found =
      std::ranges::lower_bound(by_name_, name, {}, [this](size_t index) { return name_at(index); });
  if (found == by_name_.end() || name_at(*found) != name) {
    return fail(ENOENT,
                "{}: there is no tensor \"{}\"; memx-capsule info --tensors lists the names",
                image_.path(), printable(name));
  }
  return tensor_at(*found);
}

Result<memx_file_info_t> Model::file_at(size_t index) const {
  if (index >= file_count()) {
    return fail(ERANGE, "{}: there is no file {}; the model has {}", image_.path(), index,
                file_count());
  }
  const ModelFile& file = files_[index];
  return memx_file_info_t{.struct_size = sizeof(memx_file_info_t),
                          .path = file.path.c_str(),
                          .location = file.location.c_str(),
                          .size = file.contents.size,
                          .has_tensors = file.has_tensors ? 1U : 0U};
}

Result<size_t> Model::find_file(std::string_view path) const {
  const auto found = std::ranges::lower_bound(files_, path, {}, &ModelFile::path);
  if (found != files_.end() && found->path == path) return found - files_.begin();
  return fail(ENOENT, "{}: has no file {}; only a folder, or a capsule built from one, carries any",
              image_.path(), quoted_name(path));
}

Status Model::read_file(std::string_view path, uint64_t offset, MutableBytes out) const {
  MEMX_ASSIGN(const size_t index, find_file(path));
  const Contents& file = files_[index].contents;
  if (offset > file.size || out.size() > file.size - offset) {
    return fail(ERANGE, "{}: has {} bytes, so there are not {} at {}", file.name, file.size,
                out.size(), offset);
  }
  // Through a buffer, since the kernel cannot always write to managed memory.
  std::vector<std::byte> buffer(std::min(out.size(), kMiB));
  for (size_t done = 0; done < out.size(); done += buffer.size()) {
    buffer.resize(std::min(buffer.size(), out.size() - done));
    MEMX_TRY(file.read(offset + done, buffer));
    std::ranges::copy(buffer, out.subspan(done).begin());
  }
  return {};
}

Result<const char*> Model::metadata() const {
  const std::lock_guard lock(metadata_mutex_);
  if (metadata_.empty()) {
    MEMX_ASSIGN(metadata_, read_metadata(files_));
  }
  return metadata_.c_str();
}

Result<uint64_t> Model::offset_of(const void* data, size_t size) const {
  const uint64_t extent = image_.page_count() * kPageSize;
  // An address below the model wraps to a huge offset.
  const uint64_t offset =
      reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(space_->data());
  if (offset <= extent && size <= extent - offset) return offset;
  return fail(EINVAL, "{}: the {} bytes at {} are not inside this model, which has {} at {}",
              image_.path(), size, data, extent, static_cast<const void*>(space_->data()));
}

Result<const Space*> Model::space_of_bf16(Bytes matrix) const {
  const void* data = matrix.data();
  const size_t size = matrix.size();
  if (size == 0) return space_.get();
  MEMX_ASSIGN(const uint64_t offset, offset_of(data, 1));
  auto after = std::ranges::upper_bound(tensors(), offset, {}, &Tensor::offset);
  while (after != tensors().begin() && after[-1].size == 0) --after;
  if (after == tensors().begin() || offset >= after[-1].offset + after[-1].size) {
    return fail(EINVAL, "{}: there is no tensor at {}", image_.path(), data);
  }
  const Tensor& tensor = after[-1];
  if (tensor.dtype != "BF16") {
    return fail(EINVAL, "{}: the tensor {} is {}, not BF16", image_.path(),
                quoted_name(tensor.name), printable(tensor.dtype));
  }
  if (const uint64_t left = tensor.offset + tensor.size - offset; size > left) {
    return fail(EINVAL, "{}: the matrix takes {} bytes, but the tensor {} has {} from there on",
                image_.path(), size, quoted_name(tensor.name), left);
  }
  return space_.get();
}

Status Model::prefetch(const void* data, size_t size) {
  MEMX_ASSIGN(const uint64_t offset, offset_of(data, size));
  if (size != 0) space_->prefetch(PageRange::covering(offset, size));
  return {};
}

Status Model::hold(const void* data, size_t size) {
  MEMX_ASSIGN(const uint64_t offset, offset_of(data, size));
  if (size == 0) return {};
  return naming(image_.path(), space_->hold(PageRange::covering(offset, size)));
}

Status Model::release(const void* data, size_t size) {
  MEMX_ASSIGN(const uint64_t offset, offset_of(data, size));
  if (size == 0) return {};
  return naming(image_.path(), space_->release(PageRange::covering(offset, size)));
}

Status Model::copy(const void* data, size_t size, void* out) const {
  MEMX_ASSIGN(const uint64_t offset, offset_of(data, size));
  if (size == 0) return {};
  MEMX_TRY(check_apart(data, out, size).in(image_.path()));
  return naming(image_.path(), space_->read(offset, {static_cast<std::byte*>(out), size}));
}

Result<bool> Model::is_unchanged(const void* data, size_t size) const {
  MEMX_ASSIGN(const uint64_t offset, offset_of(data, size));
  if (size == 0) return true;
  const PageRange pages = PageRange::covering(offset, size);
  return space_->census(pages).unchanged_pages == pages.count;
}

Status Model::sleep(uint32_t depth) {
  const Result<Space::Depth> parsed = read_sleep_depth<Space::Depth>(depth);
  MEMX_TRY(parsed.status().in(image_.path()));
  space_->sleep(all_pages(), *parsed);
  if (*parsed == Space::Depth::kPool) return {};
  return naming(image_.path(), pager_.spill_pool().status());
}

Status Model::wake() { return naming(image_.path(), space_->wake(all_pages())); }

}  // namespace memx
