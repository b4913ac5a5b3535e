// Writes about 256 MiB of generated BF16 weights, for the demo on a machine with no network.
#include <cstdio>
#include <exception>

#include "tests/support/weights.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: generate_model OUTPUT.safetensors\n", stderr);
    return 2;
  }
  try {
    memx::test::write_generated_model(argv[1], memx::test::transformer_tensors(32));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "generate_model: %s\n", error.what());
    return 1;
  }
}
