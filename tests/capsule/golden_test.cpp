// golden/v1.memx was built from generated weights, and is never rebuilt: people have such files.
#include "capsule/extract.h"
#include "core/checksum.h"
#include "tests/capsule/models.h"

namespace memx::test {
namespace {

constexpr uint64_t kSourceChecksum = 0x40399da4a4e1435b;

TEST(Golden, Version1StillReads) {
  const char* const sources = std::getenv("MEMX_TEST_SOURCES");
  ASSERT_NE(sources, nullptr) << "set MEMX_TEST_SOURCES to the tests folder";
  const std::string path = std::string(sources) + "/capsule/golden/v1.memx";
  ASSERT_OK(verify_file(path));

  const ScratchDir dir;
  const auto capsule = must(Capsule::open(path));
  ASSERT_OK(extract_capsule(*capsule, dir.path(), sys::Existing::kRefuse));
  ASSERT_EQ(checksum(read_file(dir / "golden.safetensors")), kSourceChecksum);

  // The source, now known to be right, says what the tensor table must hold.
  const auto source = must(open_image(dir / "golden.safetensors"));
  const Buffer bytes = read_image(*source);
  Model model;
  for (const Tensor& tensor : source->tensors()) {
    const std::byte* const start = bytes.data() + tensor.offset;
    model.tensors.push_back(
        {tensor.name, tensor.dtype, tensor.shape, {start, start + tensor.size}});
  }
  EXPECT_EQ(model.tensors.size(), 13U);
  expect_holds(*capsule, model);
}

}  // namespace
}  // namespace memx::test
