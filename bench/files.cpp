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

const ModelFiles& large_model() {
  static const ModelFiles files = [] {
    constexpr size_t kLayers = 96;
    ModelFiles made{scratch_path("large.safetensors"), scratch_path("large.memx")};
    test::write_generated_model(made.source, test::transformer_tensors(kLayers));
    required(build_capsule(made.source, made.capsule));
    const sys::File source = required(sys::File::open(made.source, sys::File::Caching::kBuffered));
    ::fsync(source.fd());
    source.drop_cache(0, 0);
    return made;
  }();
  return files;
}

}  // namespace memx::bench
