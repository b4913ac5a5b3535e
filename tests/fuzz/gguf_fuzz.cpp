#include "capsule/source/gguf.h"
#include "tests/fuzz/target.h"

namespace memx::test {

void fuzz(Bytes input) {
  const Contents file = contents_of(input);
  const Result<std::string> metadata = read_gguf_metadata(file);
  if (accepted(metadata.status())) MEMX_CHECK(is_json_object(*metadata));
  for (const uint64_t first_alignment : {kDefaultGgufAlignment, uint64_t{8}}) {
    Result<std::vector<Tensor>> tensors = read_gguf(file, first_alignment);
    if (!accepted(tensors.status())) continue;
    MEMX_CHECK(metadata.ok() && read_gguf_keys(file).ok());
    check_tensors(*std::move(tensors), file.size);
  }
}

}  // namespace memx::test
