// From a path that the program has used to a place in a capsule. The C library is always asked
// first, and its answer says where to look.
#pragma once

#include <array>
#include <climits>

#include "lib/preload/runtime.h"

namespace memx::preload {

using run::Place;

/// Quick, and false for nearly every path. `error` is the errno that the path gave, or 0.
bool may_lead_to_capsule(const char* path, int error);

/// For such a path.
class PlaceFinder {
 public:
  /// Null if there is none. Valid while this lives.
  const Place* find(int folder, const char* path, int error);

 private:
  bool is_file(std::string_view start, std::string_view end = "");
  const Place* find_above(std::string_view path);
  const Place* find_beside(std::string_view path);

  Place place_{};
  std::array<char, PATH_MAX> capsule_;
};

// Out of line, so that only these calls need its stack.
template <class Use>
[[gnu::noinline]] int use_place(int folder, const char* path, int error, const Use& use) {
  PlaceFinder finder;
  const Place* place = finder.find(folder, path, error);
  return place != nullptr ? use(*place) : kNotOurs;
}

/// Gives what the service does with the path's place and `out`, or kNotOurs. Keeps errno.
template <class Service, class Out>
int ask_about(int folder, const char* path, int error, Service Services::* service, Out* out) {
  if (!may_lead_to_capsule(path, error)) return kNotOurs;
  return use_place(folder, path, error, [&](const Place& at) { return ask(service, at, out); });
}

}  // namespace memx::preload
