// Data that scenarios compare with. It is made before the first child, once.
#pragma once

#include <memx_runtime.h>

#include <vector>

#include "capsule/build.h"
#include "tests/faults/steps.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"

namespace memx::test {

/// A model with the one tensor "w", in both forms.
struct SampleModel {
  explicit SampleModel(size_t size) : bytes(bf16_weights(size, 0)) {
    write_generated_model(source, {{"w", size}});
    MEMX_CHECK(build_capsule(source, capsule).ok());
  }

  const ScratchDir dir;
  const std::string source = dir / "model.safetensors";
  const std::string capsule = dir / "model.memx";
  const std::vector<std::byte> bytes;
};

/// A whole frame and part of another.
inline const SampleModel& small_model() {
  static const SampleModel made(kFrameSize + 5 * kPageSize + 6);
  return made;
}

inline memx_runtime_context_t* new_context() {
  memx_runtime_context_t* context = nullptr;
  ATTEMPT(memx_runtime_context_create("a context with a long name", &context));
  return context;
}

inline std::byte* new_tensor(memx_runtime_context_t* context, Bytes contents) {
  memx_runtime_tensor_desc_t desc{};
  desc.struct_size = sizeof desc;
  desc.role = MEMX_TENSOR_ROLE_WEIGHT;
  desc.dtype = MEMX_TENSOR_DTYPE_BF16;
  void* data = attempt_allocation(
      [&] { return memx_runtime_context_malloc_tensor(context, contents.size(), &desc); });
  return static_cast<std::byte*>(std::memcpy(data, contents.data(), contents.size()));
}

struct OpenSample {
  explicit OpenSample(const std::string& path, uint32_t flags = 0) {
    ATTEMPT(memx_model_open(path.c_str(), flags, &model));
    ATTEMPT(memx_model_data(model, "w", &data, &size));
  }
  OpenSample(const OpenSample&) = delete;
  ~OpenSample() { memx_model_close(model); }

  memx_model_t* model = nullptr;
  void* data = nullptr;
  size_t size = 0;
};

}  // namespace memx::test
