#pragma once

namespace memx::test {

/// Under AddressSanitizer a fork waits until the other threads sleep, which it finds out through
/// descriptors. A test whose other thread replaces every descriptor turns that off.
inline bool forks_wait_for_quiet = true;

}  // namespace memx::test
