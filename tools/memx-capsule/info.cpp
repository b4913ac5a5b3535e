#include "capsule/capsule.h"
#include "tools/memx-capsule/command.h"

namespace memx::tool {
namespace {

void print_summary(const Capsule& capsule) {
  const format::Header& header = capsule.header();
  say("capsule  {}", capsule.path());
  say("format   {}", header.version);
  say("size     {} ({} bytes)", format_size(capsule.file_size()), capsule.file_size());
  double source_size = 0;
  for (const StoredFile& file : capsule.files()) {
    say("source   {}, {} ({} bytes)", file.path, format_size(file.size()), file.size());
    source_size += static_cast<double>(file.size());
  }
  if (source_size > 0) say("ratio    {:.3f}", source_size / static_cast<double>(header.file_size));
  say("pages    {} in {}, index {}", capsule.page_count(), format_size(capsule.stored_bytes()),
      format_size(capsule.index_size()));
  std::string codecs;
  for (size_t number = 0; number < header.codecs.size() * 8; ++number) {
    const auto codec = static_cast<Codec>(number);
    if (header.uses(codec)) codecs += fmt::format(" {}", codec_name(codec));
  }
  say("codecs  {}", codecs);
  say("tensors  {}", capsule.tensors().size());
}

void print_tensors(const Capsule& capsule) {
  for (size_t position = 0; position < capsule.tensors().size(); ++position) {
    const Tensor& tensor = capsule.tensors()[position];
    std::string shape;
    for (const uint64_t extent : tensor.shape) {
      shape += fmt::format("{}{}", shape.empty() ? "" : ", ", extent);
    }
    std::string attributes;
    for (const auto& [name, value] : capsule.attributes(position)) {
      attributes += fmt::format("  {}={}", name, value);
    }
    say("  {:>10}  {:<7}  {:<16}  {}{}", format_size(tensor.size), tensor.dtype,
        fmt::format("[{}]", shape), tensor.name, attributes);
  }
}

Status info(const std::string& path) {
  MEMX_ASSIGN(const auto capsule, Capsule::open(path));
  print_summary(*capsule);
  print_tensors(*capsule);
  return {};
}

}  // namespace

Command add_info(CLI::App& app) {
  const auto path = std::make_shared<std::string>();
  CLI::App* parser = app.add_subcommand("info", "Show a capsule's sizes, source and tensors");
  parser->add_option("FILE", *path, "The capsule")->required();
  return {parser, [path] { return info(*path); }};
}

}  // namespace memx::tool
