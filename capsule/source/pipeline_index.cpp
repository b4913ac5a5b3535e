#include "capsule/source/pipeline_index.h"

#include "capsule/source/found_file.h"
#include "capsule/source/json_reader.h"

namespace memx {
namespace {

// Collects the names in {"name": ["library", "class"], ...}. The other members are settings, or
// [null, null] for a component that the pipeline does without.
class ComponentParser final : public JsonReader {
 public:
  ComponentParser() : JsonReader("the index of a pipeline", "mend it or download it again") {}

  std::set<std::string> take() { return std::move(names_); }

  bool key(string_t& name) override {
    if (depth() == kInRoot) member_ = name;
    return true;
  }

  bool string(string_t&) override {
    if (depth() == kInMember && in_list_) names_.insert(member_);
    return true;
  }

  bool start_object(size_t size) override {
    if (depth() == 0) is_object_ = true;
    if (depth() == kInRoot) in_list_ = false;
    return JsonReader::start_object(size);
  }

  bool start_array(size_t size) override {
    if (depth() == kInRoot) in_list_ = true;
    return JsonReader::start_array(size);
  }

 protected:
  void finish() override {
    if (!is_object_) refuse("it is not a JSON object");
  }

 private:
  enum Depth : size_t { kInRoot = 1, kInMember };

  std::set<std::string> names_;
  std::string member_;
  bool is_object_ = false;
  bool in_list_ = false;
};

}  // namespace

Result<std::set<std::string>> read_component_names(const std::string& location) {
  MEMX_ASSIGN(const FoundFile found, FoundFile::open(location));
  if (found.stamp.size > kMiB) return over_limit("bytes", kMiB).in(location);
  if (found.kind == Kind::kEmpty || found.kind == Kind::kLfsPointer ||
      found.kind == Kind::kWebPage) {
    return refusal_of(found.kind).in(location);
  }
  ComponentParser parser;
  MEMX_TRY(parser.read(found.contents()));
  return parser.take();
}

}  // namespace memx
