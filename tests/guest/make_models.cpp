// Writes the guest's models on the host, which is far faster at it. Usage: make_models FOLDER
#include <fmt/core.h>

#include <fstream>

#include "capsule/build.h"
#include "core/checksum.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

/// NAME.safetensors, NAME.memx, and NAME.sums with a line "tensor checksum" for each tensor.
Status write_model(const std::string& name, const std::vector<GeneratedTensor>& tensors) {
  write_generated_model(name + ".safetensors", tensors);
  std::ofstream sums(name + ".sums");
  for (size_t i = 0; i < tensors.size(); ++i) {
    sums << tensors[i].name << ' ' << checksum(bf16_weights(tensors[i].size, i)) << '\n';
  }
  if (!sums.flush()) return fail(EIO, "cannot write {}.sums", name);
  return build_capsule(name + ".safetensors", name + ".memx").status();
}

}  // namespace
}  // namespace memx::test

int main(int argc, char** argv) {
  using namespace memx::test;
  if (argc != 2) {
    fmt::print(stderr, "usage: make_models FOLDER\n");
    return 2;
  }
  const std::string folder = argv[1];
  // A third of the large one is room for four processes at the smallest budget.
  for (const auto& [name, layers] : {std::pair{"/small", 2}, {"/large", 48}}) {
    const memx::Status status = write_model(folder + name, transformer_tensors(layers));
    if (!status.ok()) {
      fmt::print(stderr, "make_models: {}\n", status.message());
      return 1;
    }
  }
}
