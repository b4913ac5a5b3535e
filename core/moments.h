// Moments and spans of time, for code that must not read a clock.
#pragma once

#include <chrono>

namespace memx {

using Time = std::chrono::steady_clock::time_point;
using Duration = Time::duration;

}  // namespace memx
