// A process's side of `memx-run --report`.
#pragma once

#include "capsule/source/contents.h"
#include "uffd/pager.h"

namespace memx::run {

/// Counts a mapping. From the first, the pager's figures are reported too, also by forked children.
/// Does nothing unless a report was asked for. Thread-safe inside a NoFork.
void report_mapping(const Pager& pager, const Contents& file, size_t size);

}  // namespace memx::run
