// What the library does for libmemx_preload.so, which memx-run puts into a program. That has only
// the C library, so this header needs no more.
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <cstddef>
#include <string_view>

namespace memx::run {

/// The files that the user has named, as absolute paths with a newline after each.
inline constexpr const char* kNamedFilesVariable = "MEMX_RUN_MODELS";
/// Likewise the capsules among the arguments that lack the suffix. No others stand in.
inline constexpr const char* kNamedCapsulesVariable = "MEMX_RUN_CAPSULES";
inline constexpr std::string_view kCapsuleSuffix = ".memx";

/// A *stand-in* is a descriptor of a file that lies in a capsule. The kernel sees a file in memory
/// with this mode and no links.
inline constexpr mode_t kStandInMode = S_IFREG | S_ISVTX;
inline bool is_stand_in(const struct stat& facts) {
  return facts.st_mode == kStandInMode && facts.st_nlink == 0;
}

/// Somewhere in what may be a capsule.
struct Place {
  /// As for openat().
  int folder;
  const char* capsule;
  /// What follows the capsule in the path: nothing, or a slash and more.
  const char* inside;
  /// The path led nowhere, and the capsule lies beside it. `inside` is then the file's name.
  bool is_beside;
};

struct MapRequest {
  size_t size;
  int protection;
  int flags;
  int fd;
  off_t offset;
  /// It is managed whatever its contents.
  bool is_named;
};

/// In place of 0 or an errno: the call is to go as it would without memx.
inline constexpr int kNotOurs = -1;

/// Thread-safe. The caller keeps its thread from being cancelled meanwhile.
struct Services {
  /// First, since only that of the same version may be used.
  const char* version;

  int (*describe)(const Place&, struct stat* facts);
  /// Gives a stand-in, which exec closes.
  int (*open)(const Place&, int* fd);
  /// The entries come from malloc(), and end with one that has no name.
  int (*list)(const Place&, dirent** entries);

  int (*describe_stand_in)(int fd, struct stat* facts);
  /// Gives another, with a position of its own.
  int (*reopen)(int fd, int* other);
  /// Fewer bytes only at the end of the file.
  int (*read)(int fd, off_t offset, void* out, size_t* size);

  int (*map)(const MapRequest&, void** address);
  /// Whether code at `caller`, which is not memx's, is about to change managed memory. Takes no
  /// lock.
  bool (*has_missed_guard)(const void* address, size_t size, const void* caller);
};

}  // namespace memx::run

extern "C" const memx::run::Services memx_run_services;
