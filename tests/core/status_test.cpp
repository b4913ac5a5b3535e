#include "core/status.h"

#include "tests/support/expect.h"

namespace memx::test {
namespace {

TEST(Result, AnEmptyOptionalIsAValueLikeAnyOther) {
  using Maybe = std::optional<std::shared_ptr<int>>;
  Result<Maybe> result = std::nullopt;
  ASSERT_OK(result);
  EXPECT_FALSE(result->has_value());

  // Only a result that really holds the optional destroys what is put in it.
  const auto shared = std::make_shared<int>();
  *result = shared;
  result = fail(EIO, "gone");
  EXPECT_EQ(shared.use_count(), 1);
}

}  // namespace
}  // namespace memx::test
