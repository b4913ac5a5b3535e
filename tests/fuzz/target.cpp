#include "tests/fuzz/target.h"

#include <nlohmann/json.hpp>

namespace memx::test {

bool is_json_object(std::string_view text) {
  return text.starts_with('{') && nlohmann::json::accept(text);
}

}  // namespace memx::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  memx::test::fuzz(std::as_bytes(std::span(data, size)));
  return 0;
}
