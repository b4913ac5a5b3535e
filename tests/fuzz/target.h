// What the fuzz targets share. Each defines fuzz(), and checks its properties with MEMX_CHECK.
#pragma once

#include <algorithm>

#include "capsule/layout.h"
#include "capsule/source/contents.h"
#include "capsule/tensor.h"

namespace memx::test {

void fuzz(Bytes input);

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Takes a number from the front of `input`; 0 once that is used up.
template <class T>
T take(Bytes& input) {
  T value{};
  const size_t size = std::min(sizeof value, input.size());
  std::ranges::copy(input.first(size), reinterpret_cast<std::byte*>(&value));
  input = input.subspan(size);
  return value;
}

inline Contents contents_of(Bytes input) {
  return {"input", input.size(), [input](uint64_t offset, MutableBytes out) {
            MEMX_CHECK(offset <= input.size() && out.size() <= input.size() - offset);
            std::ranges::copy(input.subspan(offset, out.size()), out.begin());
            return Status();
          }};
}

/// Whether it succeeded. A refusal must name the file.
inline bool accepted(const Status& status) {
  MEMX_CHECK(status.ok() || status.code() == EINVAL || status.code() == EIO);
  MEMX_CHECK(status.ok() || status.message().starts_with("input: "));
  return status.ok();
}

/// They lie apart inside the file, fit their shapes, and get aligned places in an image.
inline void check_tensors(std::vector<Tensor> tensors, uint64_t file_size) {
  uint64_t end = 0;
  for (const Tensor& tensor : tensors) {
    MEMX_CHECK(tensor.offset <= file_size && tensor.size <= file_size - tensor.offset);
    MEMX_CHECK(check_shape(tensor).ok());
    if (tensor.size == 0) continue;
    MEMX_CHECK(tensor.offset >= end);
    end = tensor.offset + tensor.size;
  }
  const Layout layout = Layout::of(std::move(tensors));
  end = 0;
  for (const Tensor& tensor : layout.tensors) {
    MEMX_CHECK(tensor.offset >= end && tensor.offset % kTensorAlignment == 0);
    end = tensor.offset + tensor.size;
  }
  MEMX_CHECK(end <= layout.page_count * kPageSize);
}

inline bool stays_inside(std::string_view path) {
  const std::string enclosed = fmt::format("/{}/", path);
  return enclosed.find("//") == enclosed.npos && enclosed.find("/../") == enclosed.npos &&
         enclosed.find('\0') == enclosed.npos;
}

/// Whether nlohmann takes it for a JSON object.
bool is_json_object(std::string_view text);

}  // namespace memx::test
