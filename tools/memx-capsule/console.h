// What a command tells its user: lines for people, or one JSON object.
#pragma once

#include <nlohmann/json.hpp>

#include "capsule/progress.h"
#include "tools/memx-capsule/progress_line.h"

namespace memx::tool {

/// A number that is not finite is printed as null.
using Json = nlohmann::ordered_json;

/// Writes a line to standard error. Like all text here, with control characters escaped.
void complain(std::string_view message);

/// For one thread at a time.
class Console {
 public:
  explicit Console(bool json) : json_(json) {}

  bool wants_json() const { return json_; }

  /// A line on standard output, unless JSON is wanted.
  template <class... Args>
  void say(fmt::format_string<Args...> format, Args&&... args) {
    print_line(fmt::format(format, std::forward<Args>(args)...));
  }
  /// A line on standard error.
  void warn(std::string_view message);
  /// Adds an object's members to the one that is printed.
  void record(Json members);

  /// Draws the progress line, and ends the work after a signal that catch_interrupts() has noted.
  Progress progress();

  /// From now on a touch of a damaged page of `path` ends the process as a failure would.
  void exit_on_damage(const std::string& path) const;

  /// Prints the JSON object and any failure. Returns `outcome`, or the failure to write.
  Status finish(Status outcome);

 private:
  void print_line(std::string_view line);

  const bool json_;
  Json members_ = Json::object();
  ProgressLine line_;
};

}  // namespace memx::tool
