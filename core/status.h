// Failures as values. No exception crosses a worker thread or the API.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/check.h"

namespace memx {

/// Success, or a positive errno with a message that says what failed, where, and what to do.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(int code, std::string message);

  bool ok() const { return failure_ == nullptr; }
  int code() const { return ok() ? 0 : failure_->code; }
  std::string_view message() const { return ok() ? std::string_view() : failure_->message; }

  /// The same failure, its message led by "`place`: ". Success stays success.
  Status in(std::string_view place) const;

 private:
  struct Failure {
    int code;
    std::string message;
  };
  std::shared_ptr<const Failure> failure_;
};

template <class... Args>
Status fail(int code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

/// A failed system call: "`action`: " and the system's words for `code`.
Status system_failure(int code, std::string_view action);

/// A value, or the failure that took its place.
template <class T>
class [[nodiscard]] Result {
 public:
  template <class U = T>
    requires(std::is_convertible_v<U, T> && !std::is_same_v<std::decay_t<U>, Status>)
  Result(U&& value) : value_(std::in_place, std::forward<U>(value)) {}
  Result(Status failure) : status_(std::move(failure)) { MEMX_CHECK(!status_.ok()); }

  bool ok() const { return status_.ok(); }
  const Status& status() const { return status_; }

  T& operator*() & { return *operator->(); }
  const T& operator*() const& { return *operator->(); }
  T&& operator*() && { return std::move(*operator->()); }
  T* operator->() {
    MEMX_CHECK(ok());
    return &*value_;
  }
  const T* operator->() const {
    MEMX_CHECK(ok());
    return &*value_;
  }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace memx

/// Returns from the enclosing function if `status` is a failure.
#define MEMX_TRY(status)                                                           \
  do {                                                                             \
    if (::memx::Status memx_tried = (status); !memx_tried.ok()) return memx_tried; \
  } while (false)

#define MEMX_JOIN_TOKENS(a, b) a##b
#define MEMX_JOIN(a, b) MEMX_JOIN_TOKENS(a, b)

/// MEMX_ASSIGN(auto file, File::open(path)): the value, or a return with the failure.
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define MEMX_ASSIGN(target, result)                                                             \
  auto MEMX_JOIN(memx_result, __LINE__) = (result);                                             \
  if (!MEMX_JOIN(memx_result, __LINE__).ok()) return MEMX_JOIN(memx_result, __LINE__).status(); \
  target = *std::move(MEMX_JOIN(memx_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
