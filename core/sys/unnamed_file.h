// Private files with no name, which vanish with the process.
#pragma once

#include "core/sys/file.h"

namespace memx::sys {

/// An empty file in `dir` that only this user can open, direct where the file system allows.
/// Its path() is `label`. A failure does not name the folder.
Result<File> create_unnamed_file(const std::string& dir, std::string label);

/// Whether the file is on tmpfs or ramfs.
bool is_in_ram(const File& file);

/// The process's RLIMIT_FSIZE. Writing past it raises SIGXFSZ, which by default is fatal.
uint64_t file_size_limit();

/// Allocates the range's blocks, where the file system can do so ahead of a write.
Status reserve_blocks(const File& file, uint64_t offset, uint64_t length);

/// Frees the range's blocks, where the file system can. The file keeps its size.
void free_blocks(const File& file, uint64_t offset, uint64_t length);

/// Waits until what was written has reached the device, and reports late write errors.
Status write_back(const File& file);

}  // namespace memx::sys
