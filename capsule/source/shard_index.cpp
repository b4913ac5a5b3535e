#include "capsule/source/shard_index.h"

#include <algorithm>
#include <istream>
#include <nlohmann/json.hpp>

#include "capsule/format.h"
#include "capsule/printable.h"
#include "capsule/source/limits.h"
#include "core/text.h"

namespace memx {
namespace {

// Empty if the path leaves the folder or names no file. Windows writes backslashes.
std::string plain_path(std::string_view written) {
  written = text::trim(written);
  if (written.find_first_of("/\\") == 0 || written.find('\0') != written.npos) return {};
  std::string path;
  for (const std::string_view part : text::split(written, "/\\")) {
    if (part == "..") return {};
    if (part == ".") continue;
    if (!path.empty()) path += '/';
    path += part;
  }
  return path;
}

// Collects {"weight_map": {"tensor": "shard", ...}} and passes over the rest.
class IndexParser final : public nlohmann::json::json_sax_t {
 public:
  Result<ShardIndex> result() && {
    if (status_.ok() && index_.shards.empty()) refuse("it has no weight_map with tensors in it");
    MEMX_TRY(status_);
    return std::move(index_);
  }

  bool null() override { return other_value(); }
  bool boolean(bool) override { return other_value(); }
  bool number_integer(number_integer_t) override { return other_value(); }
  bool number_unsigned(number_unsigned_t) override { return other_value(); }
  bool number_float(number_float_t, const string_t&) override { return other_value(); }
  bool binary(binary_t&) override { return other_value(); }

  bool key(string_t& name) override {
    if (depth_ == kInRoot) in_map_ = text::lower_case(text::trim(name)) == "weight_map";
    if (at_entry()) tensor_ = name;
    return true;
  }

  bool string(string_t& value) override {
    if (!at_entry()) return true;
    std::string path = plain_path(value);
    if (path.empty()) {
      return refuse(fmt::format("its weight_map must name files inside its folder, not {}",
                                quoted_name(value)));
    }
    const auto [shard, is_new] = positions_.try_emplace(path, index_.shards.size());
    if (is_new) index_.shards.push_back(std::move(path));
    if (index_.shard_of.try_emplace(tensor_, shard->second).first->second != shard->second) {
      return refuse(fmt::format("it puts tensor {} in two shards", quoted_name(tensor_)));
    }
    return within(index_.shards.size(), "shards", limits::kFiles) &&
           within(index_.shard_of.size(), "tensors", limits::kTensors);
  }

  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override {
    if (depth_ == kInRoot) in_map_ = false;
    return enter();
  }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    // Only the library's message has the line and column. It goes on to quote text of any length.
    const std::string_view message = error.what();
    const size_t at = message.find(" at line ");
    const std::string_view place =
        at == message.npos ? "" : message.substr(at, message.find(':', at) - at);
    return refuse(fmt::format("it is not valid JSON{}", place));
  }

 private:
  enum Depth : size_t { kInRoot = 1, kInMap };

  bool at_entry() const { return in_map_ && depth_ == kInMap; }

  bool other_value() {
    return !at_entry() || refuse(fmt::format("it names no file for {}", quoted_name(tensor_)));
  }

  bool enter() { return other_value() && within(++depth_, "levels of nesting", limits::kNesting); }

  bool leave() {
    --depth_;
    return true;
  }

  bool within(size_t count, std::string_view things, size_t limit) {
    if (count > limit) status_ = over_limit(things, limit);
    return status_.ok();
  }

  bool refuse(std::string_view problem) {
    status_ = fail(EINVAL,
                   "is not an index of shards: {}; mend it, download it again, or give the "
                   "model's folder",
                   problem);
    return false;
  }

  ShardIndex index_;
  std::unordered_map<std::string, size_t> positions_;
  Status status_;
  size_t depth_ = 0;
  bool in_map_ = false;
  std::string tensor_;
};

Status parse(const Contents& file, IndexParser& parser) {
  constexpr char16_t kMark = 0xfeff;
  constexpr char16_t kSwappedMark = 0xfffe;
  char16_t first = 0;
  if (file.size >= sizeof first) MEMX_TRY(file.read(0, format::writable_bytes_of(first)));
  if (first != kMark && first != kSwappedMark) {
    Cursor cursor(file, 0, file.size);
    std::istream stream(&cursor);
    nlohmann::json::sax_parse(stream, &parser);
    return cursor.status();
  }
  // What a redirection in PowerShell writes.
  std::u16string wide(file.size / sizeof first - 1, 0);
  MEMX_TRY(file.read(sizeof first, as_writable_bytes(std::span(wide))));
  if (first == kSwappedMark) {
    for (char16_t& unit : wide) unit = __builtin_bswap16(unit);
  }
  nlohmann::json::sax_parse(wide, &parser);
  return {};
}

}  // namespace

Result<ShardIndex> ShardIndex::read(const Contents& file) {
  if (file.size > limits::kJsonSize) {
    return over_limit("bytes of JSON", limits::kJsonSize).in(file.name);
  }
  IndexParser parser;
  MEMX_TRY(parse(file, parser));
  Result<ShardIndex> index = std::move(parser).result();
  MEMX_TRY(index.status().in(file.name));
  return index;
}

}  // namespace memx
