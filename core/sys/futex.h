// Sleeping on a word. Unlike std::atomic::wait, safe in a signal handler and across fork.
#pragma once

#include <atomic>
#include <cstdint>

namespace memx::sys {

/// May return early.
void sleep_while_equal(const std::atomic<uint32_t>& word, uint32_t value);
void wake_sleepers(const std::atomic<uint32_t>& word);
/// Sleeps for a moment. Keeps errno, and a thread cannot be cancelled there.
void nap();

}  // namespace memx::sys
