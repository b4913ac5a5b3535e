#pragma once

#include "core/sys/file.h"

namespace memx::sys {

enum class Writers { kNone, kSome, kUnknown };

/// Whether any process has the file open or mapped for writing just now. The kernel tells that only
/// to the file's owner and to CAP_LEASE, and knows it only on a local file system.
Writers writers_of(const File& file);

}  // namespace memx::sys
