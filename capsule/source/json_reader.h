// Reads a model's JSON files as a stream of events. A tree's destructor would allocate, and so end
// a process that is out of memory.
#pragma once

#include <nlohmann/json.hpp>

#include "capsule/source/contents.h"

namespace memx {

/// Passes over whatever a subclass does not override. An event gives false to stop. Not
/// thread-safe.
class JsonReader : public nlohmann::json::json_sax_t {
 public:
  /// For messages: `what` the file should be, and the `cure` if it is not. Both are literals.
  JsonReader(std::string_view what, std::string_view cure) : what_(what), cure_(cure) {}

  /// Takes UTF-8, with or without a byte order mark. Failures name the file.
  Status read(const Contents& file);

  bool null() override { return other_value(); }
  bool boolean(bool) override { return other_value(); }
  bool number_integer(number_integer_t) override { return other_value(); }
  bool number_unsigned(number_unsigned_t) override { return other_value(); }
  bool number_float(number_float_t, const string_t&) override { return other_value(); }
  bool binary(binary_t&) override { return other_value(); }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override;

 protected:
  /// Any value but a string, at its start.
  virtual bool other_value() { return true; }
  /// After the last event of a sound file.
  virtual void finish() {}

  /// How many objects and arrays are open.
  size_t depth() const { return depth_; }
  bool within(size_t count, std::string_view things, size_t limit);
  bool refuse(std::string_view problem);

 private:
  bool enter();
  bool leave();

  const std::string_view what_;
  const std::string_view cure_;
  Status status_;
  size_t depth_ = 0;
};

}  // namespace memx
