#include "bench/files.h"

#include <unistd.h>

#include "bench/require.h"
#include "capsule/build.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"

namespace memx::bench {

std::string scratch_path(const std::string& name) {
  static const test::ScratchDir dir;
  return dir / name;
}

namespace {

ModelFiles generate(const std::string& name, const std::vector<test::GeneratedTensor>& tensors) {
  ModelFiles made{scratch_path(name + ".safetensors"), scratch_path(name + ".memx")};
  test::write_generated_model(made.source, tensors);
  required(build_capsule(made.source, made.capsule));
  const sys::File source = required(sys::File::open(made.source, sys::File::Caching::kBuffered));
  ::fsync(source.fd());
  source.drop_cache(0, 0);
  return made;
}

}  // namespace

const ModelFiles& large_model() {
  static const ModelFiles files = generate("large", test::transformer_tensors(96));
  return files;
}

const ModelFiles& model_of_large_tensors() {
  static const ModelFiles files = [] {
    std::vector<test::GeneratedTensor> tensors;
    tensors.reserve(24);
    for (size_t i = 0; i < 24; ++i) {
      tensors.push_back({fmt::format("layers.{}", i), (8 + i % 3 * 24) * kMiB + 40 * kPageSize});
    }
    return generate("wide", tensors);
  }();
  return files;
}

const ModelFiles& table_model() {
  static const ModelFiles files = generate("table", {{"table", 192 * kMiB}});
  return files;
}

}  // namespace memx::bench
