#pragma once

#include <cstdint>

namespace memx {

/// A Hint::effort for files: as 9, and a tensor's page is encoded for any gain, however small.
inline constexpr uint8_t kMaxEffort = 10;

}  // namespace memx
