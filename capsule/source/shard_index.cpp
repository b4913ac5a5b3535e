#include "capsule/source/shard_index.h"

#include "capsule/printable.h"
#include "capsule/source/json_reader.h"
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
class IndexParser final : public JsonReader {
 public:
  IndexParser()
      : JsonReader("an index of shards", "mend it, download it again, or give the model's folder") {
  }

  ShardIndex take() { return std::move(index_); }

  bool key(string_t& name) override {
    if (depth() == kInRoot) in_map_ = text::lower_case(text::trim(name)) == "weight_map";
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

  bool start_array(size_t size) override {
    if (depth() == kInRoot) in_map_ = false;
    return JsonReader::start_array(size);
  }

 protected:
  bool other_value() override {
    return !at_entry() || refuse(fmt::format("it names no file for {}", quoted_name(tensor_)));
  }

  void finish() override {
    if (index_.shards.empty()) refuse("it has no weight_map with tensors in it");
  }

 private:
  enum Depth : size_t { kInRoot = 1, kInMap };

  bool at_entry() const { return in_map_ && depth() == kInMap; }

  ShardIndex index_;
  std::unordered_map<std::string, size_t> positions_;
  bool in_map_ = false;
  std::string tensor_;
};

}  // namespace

Result<ShardIndex> ShardIndex::read(const Contents& file) {
  IndexParser parser;
  MEMX_TRY(parser.read(file));
  return parser.take();
}

}  // namespace memx
