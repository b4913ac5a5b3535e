#include "capsule/layer_order.h"
#include "capsule/printable.h"
#include "capsule/source/kind.h"
#include "capsule/source/part_name.h"
#include "tests/fuzz/target.h"

namespace memx::test {

// What judges a file by its name or its first bytes, and what shows a name to people.
void fuzz(Bytes input) {
  const std::string_view name = as_text(input);
  MEMX_CHECK(!refusal_of(*kind_of(contents_of(input))).ok());
  const std::string shown = printable(name);
  MEMX_CHECK(printable(shown) == shown);
  MEMX_CHECK(std::ranges::none_of(shown, [](unsigned char c) { return c < 0x20 || c == 0x7f; }));
  // JSON takes only valid UTF-8.
  std::string unquoted = shown;
  std::erase_if(unquoted, [](char c) { return c == '"' || c == '\\'; });
  MEMX_CHECK(is_json_object(fmt::format("{{\"{}\":0}}", unquoted)));
  MEMX_CHECK(name.starts_with(layer_of(name)) && !layer_order_key(name).empty());
  if (const std::optional<PartName> part = PartName::parse(name)) {
    MEMX_CHECK(PartName::parse(part->with_number(1)).value_or(PartName()).number == 1);
  }
}

}  // namespace memx::test
