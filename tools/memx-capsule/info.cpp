#include "capsule/source/open_model.h"
#include "tools/memx-capsule/breakdown.h"
#include "tools/memx-capsule/commands.h"

namespace memx::tool {
namespace {

/// Bytes in a capsule. Nothing for another model, or if the capsule's index is damaged.
using Stored = std::optional<uint64_t>;

std::string ratio_text(uint64_t plain, uint64_t stored) {
  return plain == 0 ? "-" : fmt::format("{:.3f}", ratio_of(plain, stored));
}

std::string sizes_text(uint64_t plain, Stored stored) {
  if (!stored) return fmt::format("{:>10}", format_size(plain));
  return fmt::format("{:>10} in {:>10}, ratio {}", format_size(plain), format_size(*stored),
                     ratio_text(plain, *stored));
}

Json with_sizes(Json item, uint64_t plain, Stored stored) {
  item["bytes"] = plain;
  item["stored_bytes"] = stored ? Json(*stored) : Json();
  item["ratio"] = stored ? Json(ratio_of(plain, *stored)) : Json();
  return item;
}

uint64_t size_of(const StoredFile& file) { return file.size(); }
uint64_t size_of(const ModelFile& file) { return file.contents.size; }

/// Returns their size together.
template <class File>
uint64_t describe_files(const std::vector<File>& files, Console& console) {
  uint64_t total = 0;
  Json items = Json::array();
  for (const File& file : files) {
    const uint64_t size = size_of(file);
    console.say("source   {}, {} ({} bytes)", file.path, format_size(size), size);
    items.push_back({{"path", file.path}, {"bytes", size}});
    total += size;
  }
  console.record({{"source_bytes", total}, {"files", std::move(items)}});
  return total;
}

void describe_portions(const std::map<std::string, Portion>& portions, bool are_stored,
                       std::string_view kind, std::string_view unit, Console& console) {
  Json items = Json::array();
  for (const auto& [name, portion] : portions) {
    const Stored stored = are_stored ? Stored(portion.stored) : std::nullopt;
    console.say("by {} {:<12} {}, {} {}{}", kind, name, sizes_text(portion.plain, stored),
                portion.count, unit, portion.count == 1 ? "" : "s");
    items.push_back(with_sizes({{"name", name}, {fmt::format("{}_count", unit), portion.count}},
                               portion.plain, stored));
  }
  console.record({{fmt::format("{}s", kind), std::move(items)}});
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

/// `capsule` is the image, or null. `stored` goes by position, or is empty.
void describe_tensors(const Image& image, const Capsule* capsule, std::span<const uint64_t> stored,
                      const Options& options, Console& console) {
  const std::vector<Tensor>& tensors = image.tensors();
  console.say("tensors  {}", tensors.size());
  const Attributes none;
  Json items = Json::array();
  for (size_t position = 0; position < tensors.size(); ++position) {
    const Tensor& tensor = tensors[position];
    const Attributes& attributes = capsule != nullptr ? capsule->attributes(position) : none;
    if (console.wants_json()) {
      items.push_back(with_sizes({{"name", tensor.name},
                                  {"dtype", tensor.dtype},
                                  {"shape", tensor.shape},
                                  {"attributes", attributes}},
                                 tensor.size,
                                 stored.empty() ? std::nullopt : Stored(stored[position])));
    } else if (options.each_tensor) {
      print_tensor(tensor, attributes, console);
    }
  }
  console.record({{"tensors", std::move(items)}});
  for (size_t position = 0; options.each_tensor && position < stored.size(); ++position) {
    const Tensor& tensor = tensors[position];
    console.say("by tensor {}, {}", sizes_text(tensor.size, stored[position]), tensor.name);
  }
}

void describe_container(const Capsule& capsule, Console& console) {
  const format::Header& header = capsule.header();
  console.say("capsule  {}", capsule.path());
  console.say("format   {}", header.version);
  console.say("size     {} ({} bytes)", format_size(capsule.file_size()), capsule.file_size());
  console.record({{"capsule", capsule.path()},
                  {"format", header.version},
                  {"capsule_bytes", capsule.file_size()}});
  const uint64_t source_size = describe_files(capsule.files(), console);
  if (source_size > 0) console.say("ratio    {}", ratio_text(source_size, header.file_size));
  console.say("pages    {} in {}, index {}", capsule.page_count(),
              format_size(capsule.stored_bytes()), format_size(capsule.index_size()));
  std::string codecs;
  for (size_t number = 0; number < header.codecs.size() * 8; ++number) {
    const auto codec = static_cast<Codec>(number);
    if (header.uses(codec)) codecs += fmt::format(" {}", codec_name(codec));
  }
  console.say("codecs  {}", codecs);
  console.record(
      {{"ratio", source_size > 0 ? Json(ratio_of(source_size, header.file_size)) : Json()},
       {"page_count", capsule.page_count()},
       {"index_bytes", capsule.index_size()}});
}

// Scripts rely on the form and the order of these lines, so anything new goes after them.
void describe_capsule(const Capsule& capsule, const Options& options, Console& console) {
  describe_container(capsule, console);
  const Result<Breakdown> breakdown = Breakdown::of(capsule);
  if (!breakdown.ok()) {
    // What a damaged capsule was meant to hold is still worth knowing.
    describe_tensors(capsule, &capsule, {}, options, console);
    console.warn(fmt::format("the ratios are unknown: {}", breakdown.status().message()));
    return;
  }
  describe_tensors(capsule, &capsule, breakdown->stored_by_tensor, options, console);
  describe_portions(breakdown->dtypes, true, "dtype", "tensor", console);
  describe_portions(breakdown->codecs, true, "codec", "page", console);
}

void describe_model(const OpenModel& model, const Options& options, Console& console) {
  console.say("model    {}", options.path);
  const uint64_t size = describe_files(model.files, console);
  console.say("size     {} ({} bytes)", format_size(size), size);
  describe_tensors(*model.image, nullptr, {}, options, console);
  describe_portions(portions_by_dtype(model.image->tensors(), {}), false, "dtype", "tensor",
                    console);
}

}  // namespace

Status info(const Options& options, Console& console) {
  MEMX_ASSIGN(const OpenModel model, OpenModel::open(options.path));
  console.record({{"model", options.path}});
  if (const auto* capsule = dynamic_cast<const Capsule*>(model.image.get())) {
    describe_capsule(*capsule, options, console);
  } else {
    describe_model(model, options, console);
  }
  return {};
}

}  // namespace memx::tool
