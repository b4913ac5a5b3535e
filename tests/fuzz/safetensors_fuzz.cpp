#include "capsule/source/safetensors.h"
#include "tests/fuzz/target.h"

namespace memx::test {

void fuzz(Bytes input) {
  const Contents file = contents_of(input);
  Result<std::vector<Tensor>> tensors = read_safetensors(file);
  if (!accepted(tensors.status())) return;
  check_tensors(*std::move(tensors), file.size);
  MEMX_CHECK(is_json_object(*read_safetensors_metadata(file)));
}

}  // namespace memx::test
