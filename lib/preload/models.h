// Which files are memx's business. These are first guesses, which the library checks.
#pragma once

#include <string_view>

#include "lib/preload/libc.h"

namespace memx::preload {

enum class FileKind {
  kOther,
  /// It begins as a GGUF or safetensors file does.
  kModel,
  /// By the user.
  kNamed,
  kStandIn,
};

/// Of an open file, whose facts it also gives. Keeps errno.
FileKind kind_of(int fd, struct stat& facts);
/// Keeps errno.
bool is_stand_in(int fd);
/// As /dev/stdin may. Keeps errno.
bool leads_to_stand_in(int folder, const char* path);

/// Whether the last part of a path may be a capsule. Names decide, because to look into each file
/// that a program examines would end that program's locks on it.
bool is_name_of_capsule(std::string_view path);

}  // namespace memx::preload
