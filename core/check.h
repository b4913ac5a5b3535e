// Checks for memx's own bugs. Bad input, damaged files and full disks are never checks.
#pragma once

namespace memx {
[[noreturn]] void check_failed(const char* condition, const char* file, int line);
}

/// Stays in release builds: stopping beats handing out a wrong byte.
#define MEMX_CHECK(condition)                                                               \
  (__builtin_expect(!(condition), 0) ? ::memx::check_failed(#condition, __FILE__, __LINE__) \
                                     : void())
