// GoogleTest checks for Status and Result.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>

#include "core/status.h"

namespace memx::test {

inline Status status_of(const Status& status) { return status; }

template <class T>
Status status_of(const Result<T>& result) {
  return result.status();
}

MATCHER(Succeeds, "") {
  *result_listener << std::string(status_of(arg).message());
  return status_of(arg).ok();
}

/// Matches a failure with that errno whose message contains `words`.
MATCHER_P2(FailsWith, code, words, "") {
  const Status status = status_of(arg);
  *result_listener << "code " << status.code() << ": " << status.message();
  return status.code() == code && status.message().find(words) != std::string_view::npos;
}

/// The value; a failure ends the test with its message.
template <class T>
T must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

}  // namespace memx::test

#define ASSERT_OK(outcome) ASSERT_THAT(outcome, ::memx::test::Succeeds())
#define EXPECT_OK(outcome) EXPECT_THAT(outcome, ::memx::test::Succeeds())
