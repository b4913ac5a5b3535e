#include "core/host/settings.h"
#include "tests/fuzz/target.h"

namespace memx::test {

void fuzz(Bytes input) {
  const std::string_view text = as_text(input);
  constexpr uint64_t kWhole = 1000;
  if (const Result<uint64_t> size = parse_size(text, kWhole); size.ok()) {
    MEMX_CHECK(text.find('%') == text.npos || *size <= kWhole);
    MEMX_CHECK(*parse_size(std::to_string(*size), 0) == *size);
  }
  for (const std::string_view name : {"budget", "faults", "io", "log", "spill_dir", "threads"}) {
    const Status status = Settings().set(name, text);
    MEMX_CHECK(status.ok() || (status.code() == EINVAL && status.message().starts_with(name)));
  }
}

}  // namespace memx::test
