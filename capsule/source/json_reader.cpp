#include "capsule/source/json_reader.h"

#include <istream>

#include "capsule/source/limits.h"

namespace memx {
namespace {

// What a redirection in PowerShell writes. Without a mark, half of an ASCII letter is zero.
Result<bool> is_utf16(const Contents& file) {
  std::string start(2, '\0');
  if (file.size < start.size()) return false;
  MEMX_TRY(file.read(0, as_writable_bytes(std::span(start))));
  return start == "\xff\xfe" || start == "\xfe\xff" || (start[0] == 0) != (start[1] == 0);
}

}  // namespace

Status JsonReader::read(const Contents& file) {
  if (file.size > limits::kJsonSize) {
    return over_limit("bytes of JSON", limits::kJsonSize).in(file.name);
  }
  Cursor cursor(file, 0, file.size);
  std::istream stream(&cursor);
  if (nlohmann::json::sax_parse(stream, this)) finish();
  MEMX_TRY(cursor.status());
  if (status_.ok()) return {};
  MEMX_ASSIGN(const bool wide, is_utf16(file));
  if (!wide) return status_.in(file.name);
  return fail(EINVAL,
              "{}: is in UTF-16, which neither memx nor Hugging Face's libraries read; save it as "
              "UTF-8, as `iconv -f UTF-16 -t UTF-8` does",
              file.name);
}

bool JsonReader::parse_error(size_t, const std::string&, const nlohmann::json::exception& error) {
  // Only the library's message has the line and column. It goes on to quote text of any length.
  const std::string_view message = error.what();
  const size_t at = message.find(" at line ");
  const std::string_view place =
      at == message.npos ? "" : message.substr(at, message.find(':', at) - at);
  return refuse(fmt::format("it is not valid JSON{}", place));
}

bool JsonReader::within(size_t count, std::string_view things, size_t limit) {
  if (count > limit) status_ = over_limit(things, limit);
  return status_.ok();
}

bool JsonReader::refuse(std::string_view problem) {
  status_ = fail(EINVAL, "is not {}: {}; {}", what_, problem, cure_);
  return false;
}

bool JsonReader::enter() {
  return other_value() && within(++depth_, "levels of nesting", limits::kNesting);
}

bool JsonReader::leave() {
  --depth_;
  return true;
}

}  // namespace memx
