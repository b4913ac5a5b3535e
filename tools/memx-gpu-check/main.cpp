#include <unistd.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include "capsule/layer_order.h"
#include "capsule/printable.h"
#include "capsule/tensor.h"
#include "tools/memx-gpu-check/check.h"
#include "uffd/pager.h"

namespace memx::gpu_check {
namespace {

enum ExitCode { kSuccess = 0, kFailure = 1, kUsage = 2, kTargetMissed = 3 };

struct Arguments {
  std::string model;
  std::string size = "2GiB";
  std::string folder = "/var/tmp";
  int device = 0;
  bool bytes_only = false;
};

void complain(std::string_view message) {
  std::fprintf(stderr, "memx-gpu-check: %s\n", printable(message).c_str());
}

/// The file has no name once it is open, so it cannot be left behind.
Result<std::unique_ptr<Image>> generated_image(const std::string& folder, uint64_t size) {
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const std::string path = fmt::format("{}/memx-gpu-check.{}.{:x}", folder, ::getpid(), now);
  MEMX_TRY(generate_model(path, size));
  Result<std::unique_ptr<Image>> image = open_image(path);
  std::filesystem::remove(path);
  return image;
}

Status describe_device(gpu::Device& device) {
  const gpu::Context& context = device.context();
  MEMX_ASSIGN(const std::string name, context.name());
  MEMX_ASSIGN(const gpu::MemoryInfo memory, context.memory_info());
  MEMX_ASSIGN(const int major, context.attribute(gpu::cu::kComputeMajor));
  MEMX_ASSIGN(const int minor, context.attribute(gpu::cu::kComputeMinor));
  int version = 0;
  MEMX_TRY(gpu::driver().driver_get_version(&version));
  print_row(fmt::format("GPU {}", context.ordinal()),
            fmt::format("{}, sm_{}{}, CUDA {}.{}, {} of {} free", name, major, minor,
                        version / 1000, version % 1000 / 10, format_size(memory.free_bytes),
                        format_size(memory.total_bytes)));
  return {};
}

void list_tensors(Subject& subject, const std::vector<Tensor>& tensors, const Space& space) {
  std::string_view last_layer;
  for (const Tensor& tensor : tensors) {
    const std::string_view layer = layer_of(tensor.name);
    if (layer.empty() || layer != last_layer) subject.layers.push_back({subject.tensors.size(), 0});
    last_layer = layer;
    ++subject.layers.back().count;
    subject.names.push_back(tensor.name);
    subject.tensors.push_back(
        {space.data() + tensor.offset, tensor.size, element_of(tensor.dtype), &space});
  }
}

/// Returns whether all the targets were met.
Result<bool> check(const Arguments& arguments, uint64_t size) {
  MEMX_ASSIGN(const Settings settings, Settings::from_environment());
  set_log_level(settings.log);
  MEMX_TRY(gpu::load_driver());
  MEMX_ASSIGN(const auto pager, Pager::create(settings));
  Subject subject;
  MEMX_ASSIGN(subject.device,
              gpu::Device::open(arguments.device,
                                {.charge = [&](uint64_t n) { return pager->charge_pinned(n); },
                                 .refund = [&](uint64_t n) { pager->refund_pinned(n); }}));
  MEMX_TRY(describe_device(*subject.device));

  const bool generated = arguments.model.empty();
  MEMX_ASSIGN(std::unique_ptr<Image> image,
              generated ? generated_image(arguments.folder, size) : open_image(arguments.model));
  const std::vector<Tensor>& tensors = image->tensors();
  MEMX_ASSIGN(const auto space, pager->map_image(std::move(image), false));
  list_tensors(subject, tensors, *space);
  if (subject.total_bytes() == 0) return fail(EINVAL, "{}: has no weights", arguments.model);
  print_row("model", fmt::format("{}, {} in {} tensors",
                                 generated ? "generated BF16 weights" : arguments.model,
                                 format_size(subject.total_bytes()), tensors.size()));

  // Pages small enough that even a small model has many to evict.
  MEMX_ASSIGN(const uint64_t unit, gpu::PhysicalPage::granularity(subject.device->context()));
  const uint64_t budget = pager->stats().budget_bytes;
  const uint64_t page = std::min(divide_up(subject.total_bytes(), 64), gpu::kDefaultVbarPage);
  subject.options = {.vbar = {.page_size = round_up(page, unit)},
                     .host_budget_bytes = budget,
                     .pool_bytes = budget / 2};
  const Status kernel = gpu::decode::Launcher::load(*subject.device).status();
  print_row("decoding", kernel.ok() ? "on the GPU" : "on the CPU");
  subject.options.use_kernel = kernel.ok();
  MEMX_TRY(check_bytes(subject));
  MEMX_TRY(kernel.in("the GPU cannot decode"));
  return arguments.bytes_only ? true : measure_speed(subject);
}

int run(int argc, char** argv) {
  CLI::App app("Checks every byte that memx pages to a GPU, and measures how fast they arrive.",
               "memx-gpu-check");
  app.set_version_flag("--version", "memx-gpu-check " MEMX_VERSION);
  Arguments arguments;
  CLI::Option* model =
      app.add_option("MODEL", arguments.model, "A model or capsule; by default one is generated");
  app.add_option("--device", arguments.device, "The GPU's number")->capture_default_str();
  app.add_option("--size", arguments.size, "The generated model's size")
      ->capture_default_str()
      ->excludes(model);
  app.add_option("--dir", arguments.folder, "Where the generated model is written")
      ->capture_default_str()
      ->excludes(model);
  app.add_flag("--bytes-only", arguments.bytes_only, "Measure nothing");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    complain(fmt::format("{}; see --help", error.what()));
    return kUsage;
  }
  const Result<uint64_t> size = parse_size(arguments.size, 0);
  if (!size.ok() || *size < kMiB) {
    complain(fmt::format("--size {} is not a size of 1MiB or more, such as 4GiB", arguments.size));
    return kUsage;
  }

  const Result<bool> met = check(arguments, *size);
  if (!met.ok()) complain(met.status().message());
  if (!met.ok()) return kFailure;
  return *met ? kSuccess : kTargetMissed;
}

}  // namespace

uint64_t Subject::bytes_of(gpu::TensorRun run) const {
  uint64_t bytes = 0;
  for (size_t i = run.first; i < run.end(); ++i) bytes += tensors[i].size;
  return bytes;
}

uint64_t Subject::largest_layer_bytes() const {
  uint64_t largest = 0;
  for (const gpu::TensorRun layer : layers) largest = std::max(largest, bytes_of(layer));
  return largest;
}

void print_row(std::string_view title, std::string_view result) {
  std::printf("%-24s%s\n", std::string(title).c_str(), printable(result).c_str());
  std::fflush(stdout);
}

}  // namespace memx::gpu_check

int main(int argc, char** argv) {
  try {
    return memx::gpu_check::run(argc, argv);
  } catch (const std::exception& error) {
    memx::gpu_check::complain(error.what());
    return memx::gpu_check::kFailure;
  }
}
