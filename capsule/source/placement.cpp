#include "capsule/source/placement.h"

#include <algorithm>

#include "capsule/printable.h"
#include "capsule/source/contents.h"
#include "capsule/tensor.h"

namespace memx {

Status place_in_file(std::vector<Tensor>& tensors, uint64_t data_start, uint64_t file_size) {
  const auto place = [](const Tensor& t) { return std::tie(t.offset, t.size, t.name); };
  if (!std::ranges::is_sorted(tensors, {}, place)) std::ranges::sort(tensors, {}, place);
  std::vector<std::string_view> names;
  names.reserve(tensors.size());
  const Tensor* previous = nullptr;
  const Tensor* last = nullptr;
  for (Tensor& tensor : tensors) {
    names.push_back(tensor.name);
    tensor.offset += data_start;
    if (last == nullptr || tensor.offset + tensor.size > last->offset + last->size) last = &tensor;
    if (tensor.size == 0) continue;
    if (previous != nullptr && tensor.offset < previous->offset + previous->size) {
      return bad_tensor(tensor.name, fmt::format("overlaps {}", quoted_name(previous->name)));
    }
    previous = &tensor;
  }
  MEMX_TRY(check_distinct(std::move(names)));
  if (last == nullptr || last->offset + last->size <= file_size) return {};
  const Status cut = truncated(last->offset + last->size, file_size);
  return fail(cut.code(), "{} (tensor {} is out of range)", cut.message(), quoted_name(last->name));
}

Status with_cure(const Status& status) {
  if (status.code() != EINVAL) return status;
  return fail(EINVAL,
              "{}; the file is damaged or was written wrongly, so download or save it again",
              status.message());
}

}  // namespace memx
