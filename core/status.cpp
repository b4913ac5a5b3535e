#include "core/status.h"

#include <system_error>

namespace memx {

Status::Status(int code, std::string message)
    : failure_(std::make_shared<const Failure>(Failure{code, std::move(message)})) {
  MEMX_CHECK(code > 0);
}

Status Status::in(std::string_view place) const {
  return ok() ? Status() : fail(code(), "{}: {}", place, message());
}

Status system_failure(int code, std::string_view action) {
  return fail(code, "{}: {}", action, std::generic_category().message(code));
}

}  // namespace memx
