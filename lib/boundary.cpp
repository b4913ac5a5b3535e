#include "lib/boundary.h"

#include <algorithm>
#include <array>

#include "memx.h"

namespace memx {
namespace {

// Not a string: exit handlers still call memx after thread-local destructors have run.
thread_local std::array<char, 2048> last_error;

}  // namespace

int report(int code, std::string_view message) noexcept {
  char* end = last_error.data();
  const auto append = [&end](std::string_view text) { end = std::ranges::copy(text, end).out; };
  if (message.size() < last_error.size()) {
    append(message);
  } else {
    // The place comes first and the cause last, so the middle is what can go.
    constexpr std::string_view kGap = "...";
    const size_t half = (last_error.size() - 1 - kGap.size()) / 2;
    append(message.substr(0, half));
    append(kGap);
    append(message.substr(message.size() - half));
  }
  *end = '\0';
  return code;
}

}  // namespace memx

const char* memx_last_error() { return memx::last_error.data(); }
