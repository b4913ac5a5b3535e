#include "tools/memx-capsule/breakdown.h"
#include "tools/memx-capsule/commands.h"

namespace memx::tool {
namespace {

std::string ratio_text(uint64_t plain, uint64_t stored) {
  return plain == 0 ? "-" : fmt::format("{:.3f}", ratio_of(plain, stored));
}

void describe_whole(const Capsule& capsule, Console& console) {
  const format::Header& header = capsule.header();
  console.say("capsule  {}", capsule.path());
  console.say("format   {}", header.version);
  console.say("size     {} ({} bytes)", format_size(capsule.file_size()), capsule.file_size());
  uint64_t source_size = 0;
  std::vector<Json> files;
  for (const StoredFile& file : capsule.files()) {
    console.say("source   {}, {} ({} bytes)", file.path, format_size(file.size()), file.size());
    files.push_back(Json::object({{"path", file.path}, {"bytes", file.size()}}));
    source_size += file.size();
  }
  if (source_size > 0) console.say("ratio    {}", ratio_text(source_size, header.file_size));
  console.say("pages    {} in {}, index {}", capsule.page_count(),
              format_size(capsule.stored_bytes()), format_size(capsule.index_size()));
  std::string codecs;
  for (size_t number = 0; number < header.codecs.size() * 8; ++number) {
    const auto codec = static_cast<Codec>(number);
    if (header.uses(codec)) codecs += fmt::format(" {}", codec_name(codec));
  }
  console.say("codecs  {}", codecs);
  console.record({{"capsule", capsule.path()},
                  {"format", header.version},
                  {"capsule_bytes", capsule.file_size()},
                  {"source_bytes", source_size},
                  {"ratio", source_size > 0 ? ratio_of(source_size, header.file_size) : Json()},
                  {"page_count", capsule.page_count()},
                  {"index_bytes", capsule.index_size()},
                  {"files", Json::list(files)}});
}

Json describe_portions(const std::map<std::string, Portion>& portions, std::string_view kind,
                       std::string_view unit, Console& console) {
  std::vector<Json> items;
  for (const auto& [name, portion] : portions) {
    console.say("by {} {:<12} {:>10} in {:>10}, ratio {}, {} {}{}", kind, name,
                format_size(portion.plain), format_size(portion.stored),
                ratio_text(portion.plain, portion.stored), portion.count, unit,
                portion.count == 1 ? "" : "s");
    items.push_back(Json::object({{"name", name},
                                  {fmt::format("{}_count", unit), portion.count},
                                  {"bytes", portion.plain},
                                  {"stored_bytes", portion.stored},
                                  {"ratio", ratio_of(portion.plain, portion.stored)}}));
  }
  return Json::list(items);
}

void print_tensor(const Tensor& tensor, const Attributes& attributes, Console& console) {
  std::string shape;
  for (const uint64_t extent : tensor.shape) {
    shape += fmt::format("{}{}", shape.empty() ? "" : ", ", extent);
  }
  std::string notes;
  for (const auto& [name, value] : attributes) notes += fmt::format("  {}={}", name, value);
  console.say("  {:>10}  {:<7}  {:<16}  {}{}", format_size(tensor.size), tensor.dtype,
              fmt::format("[{}]", shape), tensor.name, notes);
}

Json tensor_as_json(const Tensor& tensor, const Attributes& attributes,
                    std::optional<uint64_t> stored) {
  return Json::object(
      {{"name", tensor.name},
       {"dtype", tensor.dtype},
       {"shape", Json::list(std::vector<Json>(tensor.shape.begin(), tensor.shape.end()))},
       {"bytes", tensor.size},
       {"stored_bytes", stored ? *stored : Json()},
       {"ratio", stored ? ratio_of(tensor.size, *stored) : Json()},
       {"attributes", Json::object(Json::Members(attributes.begin(), attributes.end()))}});
}

void describe_tensors(const Capsule& capsule, const Result<Breakdown>& breakdown,
                      Console& console) {
  console.say("tensors  {}", capsule.tensors().size());
  std::vector<Json> tensors;
  for (size_t position = 0; position < capsule.tensors().size(); ++position) {
    const Tensor& tensor = capsule.tensors()[position];
    std::optional<uint64_t> stored;
    if (breakdown.ok()) stored = breakdown->stored_by_tensor[position];
    if (console.wants_json()) {
      tensors.push_back(tensor_as_json(tensor, capsule.attributes(position), stored));
    } else {
      print_tensor(tensor, capsule.attributes(position), console);
    }
  }
  console.record({{"tensors", Json::list(tensors)}});
}

void describe_ratios(const Capsule& capsule, const Breakdown& breakdown, Console& console) {
  for (size_t position = 0; position < capsule.tensors().size(); ++position) {
    const Tensor& tensor = capsule.tensors()[position];
    const uint64_t stored = breakdown.stored_by_tensor[position];
    console.say("by tensor {:>10} in {:>10}, ratio {}, {}", format_size(tensor.size),
                format_size(stored), ratio_text(tensor.size, stored), tensor.name);
  }
  console.record({{"dtypes", describe_portions(breakdown.dtypes, "dtype", "tensor", console)},
                  {"codecs", describe_portions(breakdown.codecs, "codec", "page", console)}});
}

}  // namespace

Status info(const Options& options, Console& console) {
  MEMX_ASSIGN(const auto capsule, Capsule::open(options.path));
  const Result<Breakdown> breakdown = Breakdown::of(*capsule);
  // Scripts rely on the form and the order of these lines, so anything new goes after them.
  describe_whole(*capsule, console);
  describe_tensors(*capsule, breakdown, console);
  if (breakdown.ok()) {
    describe_ratios(*capsule, *breakdown, console);
  } else {
    // What a damaged capsule was meant to hold is still worth knowing.
    console.warn(fmt::format("the ratios are unknown: {}", breakdown.status().message()));
  }
  return {};
}

}  // namespace memx::tool
