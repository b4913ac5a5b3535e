#pragma once

#include <gtest/gtest.h>

/// For a test that forks once memx has started, whose hook then starts threads in the child.
#ifdef __SANITIZE_THREAD__
#define SKIP_FORK_UNDER_TSAN() GTEST_SKIP() << "ThreadSanitizer cannot follow a child's threads"
#else
#define SKIP_FORK_UNDER_TSAN() static_cast<void>(0)
#endif
