// What stands behind a memx_model_t.
#pragma once

#include <mutex>

#include "capsule/source/open_model.h"
#include "lib/watch/listed_model.h"
#include "memx.h"
#include "uffd/pager.h"

namespace memx {

/// An image at its addresses, with its tensors by name. Thread-safe. Failures name the file.
class Model {
 public:
  static Result<std::unique_ptr<Model>> open(const std::string& path, bool writable);
  Model(const Model&) = delete;
  ~Model();

  size_t tensor_count() const { return tensors().size(); }
  Result<memx_tensor_info_t> tensor_at(size_t index) const;
  Result<memx_tensor_info_t> find_tensor(std::string_view name) const;

  size_t file_count() const { return files_.size(); }
  Result<memx_file_info_t> file_at(size_t index) const;
  Result<size_t> find_file(std::string_view path) const;
  Status read_file(std::string_view path, uint64_t offset, MutableBytes out) const;
  Result<const char*> metadata() const;

  Status prefetch(const void* data, size_t size);
  Status hold(const void* data, size_t size);
  Status release(const void* data, size_t size);
  Status copy(const void* data, size_t size, void* out) const;
  Result<bool> is_unchanged(const void* data, size_t size) const;

  const std::string& path() const { return image_.path(); }
  /// EINVAL unless the whole range is inside the model.
  Result<const Space*> space_of(const void* data, size_t size) const {
    MEMX_TRY(offset_of(data, size).status());
    return space_.get();
  }

  /// EINVAL unless it is empty or inside one BF16 tensor.
  Result<const Space*> space_of_bf16(Bytes matrix) const;

  Status sleep(uint32_t depth);
  Status wake();

 private:
  Model(Pager& pager, const Image& image, std::unique_ptr<Space> space,
        std::vector<ModelFile> files);

  const std::vector<Tensor>& tensors() const { return image_.tensors(); }
  std::string_view name_at(size_t index) const { return tensors()[index].name; }
  /// With the rest of the last frame, which becomes resident along with it.
  PageRange all_pages() const { return {0, round_up(image_.page_count(), kPagesPerFrame)}; }
  /// EINVAL unless the whole range is inside the model.
  Result<uint64_t> offset_of(const void* data, size_t size) const;

  Pager& pager_;
  /// Owned by space_.
  const Image& image_;
  std::unique_ptr<Space> space_;
  const ListedModel listed_{*space_, image_};
  /// Indices of tensors(), sorted by name.
  std::vector<size_t> by_name_;
  const std::vector<ModelFile> files_;
  /// Empty until it is asked for, and then never changed. Guarded by the mutex.
  mutable std::string metadata_;
  mutable std::mutex metadata_mutex_;
};

inline Model* unwrap(memx_model_t* handle) { return reinterpret_cast<Model*>(handle); }
inline const Model* unwrap(const memx_model_t* handle) {
  return reinterpret_cast<const Model*>(handle);
}

/// Leads a failure's message with `path`, unless that is in it already. The pager names the file,
/// or the shard, in failures that come from it, but not in those of the budget.
Status naming(const std::string& path, const Status& status);

}  // namespace memx
