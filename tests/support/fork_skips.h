#pragma once

#include <gtest/gtest.h>

/// For a test that forks once memx has started, whose hook then starts threads in the child.
#ifdef __SANITIZE_THREAD__
#define SKIP_FORK_UNDER_TSAN() GTEST_SKIP() << "ThreadSanitizer cannot follow a child's threads"
#else
#define SKIP_FORK_UNDER_TSAN() static_cast<void>(0)
#endif

/// For a test that forks while other threads allocate.
#ifdef __SANITIZE_ADDRESS__
#define SKIP_FORK_UNDER_ASAN() \
  GTEST_SKIP() << "AddressSanitizer's own locks do not survive a fork among threads that allocate"
#else
#define SKIP_FORK_UNDER_ASAN() static_cast<void>(0)
#endif
