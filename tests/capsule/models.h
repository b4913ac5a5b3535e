// Safetensors files made to order, and ways to read images back.
#pragma once

#include "capsule/capsule.h"
#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"

namespace memx::test {

using Buffer = std::vector<std::byte>;

struct ModelTensor {
  std::string name;
  std::string dtype;
  std::vector<uint64_t> shape;
  Buffer data;
  /// Bytes before it in the file that belong to no tensor.
  size_t gap = 0;
};

struct Model {
  std::vector<ModelTensor> tensors;
  /// The JSON of __metadata__, or empty for none.
  std::string metadata = {};
  std::string padding = {};
  size_t trailing_bytes = 0;

  Buffer file() const;
};

/// The length, `header` and `data_size` random bytes.
Buffer safetensors_file(std::string_view header, size_t data_size);

/// Has most of what can be odd about a valid file, and several frames.
Model awkward_model();

/// Every page of the image, decoded.
Buffer read_image(const Image& image);

/// The image has the model's tensors, aligned and in order, and zeros everywhere else.
void expect_holds(const Image& image, const Model& model);

/// Opens and verifies.
Status verify_file(const std::string& path);

std::vector<std::string> names_in(const std::string& folder);

}  // namespace memx::test
