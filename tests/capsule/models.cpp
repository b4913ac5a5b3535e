#include "tests/capsule/models.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "capsule/page_reader.h"
#include "capsule/verify.h"

namespace memx::test {
namespace {

void append(Buffer& buffer, Bytes more) { buffer.insert(buffer.end(), more.begin(), more.end()); }

}  // namespace

Buffer safetensors_file(std::string_view header, size_t data_size) {
  Buffer file;
  append(file, format::bytes_of(uint64_t{header.size()}));
  append(file, std::as_bytes(std::span(header)));
  append(file, random_bytes(data_size, 1));
  return file;
}

Buffer Model::file() const {
  std::vector<std::string> members;
  if (!metadata.empty()) members.push_back(R"("__metadata__":)" + metadata);
  Buffer data;
  for (const ModelTensor& tensor : tensors) {
    append(data, random_bytes(tensor.gap, data.size()));
    members.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                  tensor.name, tensor.dtype, fmt::join(tensor.shape, ","),
                                  data.size(), data.size() + tensor.data.size()));
    append(data, tensor.data);
  }
  append(data, random_bytes(trailing_bytes, 2));
  // The header's order says nothing about the data's.
  std::ranges::reverse(members);
  Buffer result = safetensors_file(fmt::format("{{{}}}{}", fmt::join(members, ","), padding), 0);
  append(result, data);
  return result;
}

Model awkward_model() {
  const size_t large = 2 * kFrameSize + 2;
  return {.tensors = {{"lm_head.weight", "BF16", {large / 2}, bf16_weights(large, 1)},
                      {"layers.10.norm", "BF16", {33}, bf16_weights(66, 2), 3},
                      {"layers.2.mlp.w", "BF16", {2, 4096}, bf16_weights(kPageSize, 3)},
                      {"scalar", "F64", {}, random_bytes(8, 4)},
                      {"empty", "F32", {7, 0}, {}},
                      {"zeros", "U8", {3 * kPageSize}, Buffer(3 * kPageSize), 40'000},
                      {"rank.7", "BOOL", {1, 1, 3, 1, 1, 1, 5}, random_bytes(15, 5)},
                      {"unknown", "Q3_NEW", {1000}, random_bytes(kPageSize + 1, 6)},
                      {"nibbles", "F4", {6}, random_bytes(3, 7)},
                      {"重み", "U8", {kPageSize - 1}, random_bytes(kPageSize - 1, 8)},
                      {"", "I32", {2}, random_bytes(8, 9)}},
          .metadata = fmt::format(R"({{"dtype":"{}"}})", std::string(3 * kMiB, 'm')),
          .padding = std::string(3, '\0'),
          .trailing_bytes = 77};
}

Buffer read_image(const Image& image) {
  Buffer bytes(image.page_count() * kPageSize);
  PageReader reader(image);
  // An odd step, so that reads start and end inside tensors and index blocks.
  constexpr uint64_t kStep = 37;
  for (uint64_t page = 0; page < image.page_count(); page += kStep) {
    const uint64_t count = std::min(kStep, image.page_count() - page);
    EXPECT_OK(reader.read({page, count}, {&bytes[page * kPageSize], count * kPageSize}));
  }
  return bytes;
}

void expect_holds(const Image& image, const Model& model) {
  ASSERT_EQ(image.tensors().size(), model.tensors.size());
  Buffer expected(image.page_count() * kPageSize);
  uint64_t end = 0;
  for (const Tensor& tensor : image.tensors()) {
    const auto original = std::ranges::find(model.tensors, tensor.name, &ModelTensor::name);
    ASSERT_NE(original, model.tensors.end()) << tensor.name;
    EXPECT_EQ(tensor.dtype, original->dtype);
    EXPECT_EQ(tensor.shape, original->shape);
    ASSERT_EQ(tensor.size, original->data.size());
    EXPECT_EQ(tensor.offset % (tensor.size < kPageSize ? 64 : kPageSize), 0U);
    EXPECT_GE(tensor.offset, end);
    end = tensor.offset + tensor.size;
    ASSERT_LE(end, expected.size());
    std::ranges::copy(original->data, expected.data() + tensor.offset);
  }
  EXPECT_TRUE(read_image(image) == expected);
}

Status verify_file(const std::string& path) {
  MEMX_ASSIGN(const auto capsule, Capsule::open(path));
  return verify_capsule(*capsule);
}

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace memx::test
