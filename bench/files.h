// The models that the benchmarks page, made once in a scratch folder.
#pragma once

#include <string>

namespace memx::bench {

struct ModelFiles {
  std::string source;
  std::string capsule;
};

/// About 768 MiB of generated BF16 weights, written out and dropped from the page cache.
const ModelFiles& large_model();

/// The same size in 24 tensors of 8 to 56 MiB, as a model of 7 billion weights has them.
const ModelFiles& model_of_large_tensors();
/// One tensor of 192 MiB.
const ModelFiles& table_model();

/// A path in the scratch folder.
std::string scratch_path(const std::string& name);

}  // namespace memx::bench
