// Reads a capsule through pointers in an eighth of the model's size, beside direct reads of the raw
// file, and compares every byte with that file. `./dev demo` runs it.
//
// The capsule is reached through memx.h alone. The internal headers serve the raw file's side.
#include <memx.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "bench/support/direct_reader.h"
#include "bench/support/read_bytes.h"
#include "capsule/build.h"
#include "capsule/printable.h"
#include "core/sys/peak_memory.h"

namespace memx {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kPasses = 7;
constexpr uint64_t kSmallestBudget = 16 * kMiB;

Status call(int error) { return error == 0 ? Status() : Status(error, memx_last_error()); }

Bytes bytes_of(const memx_tensor_info_t& tensor) {
  return {static_cast<const std::byte*>(tensor.data), tensor.size};
}

/// The speeds of several passes, in GB/s.
class Speeds {
 public:
  void add(uint64_t bytes, Clock::time_point start) {
    const std::chrono::duration<double, std::nano> time = Clock::now() - start;
    sorted_.push_back(static_cast<double>(bytes) / time.count());
    std::ranges::sort(sorted_);
  }
  double median() const { return sorted_[sorted_.size() / 2]; }
  std::string text() const {
    return fmt::format("{:.2f} GB/s ({:.2f} to {:.2f})", median(), sorted_.front(), sorted_.back());
  }

 private:
  std::vector<double> sorted_;
};

struct Findings {
  Speeds pointers, baseline;
  bool baseline_is_direct = true;
  /// What each pass through pointers saw.
  std::vector<uint64_t> sums;
  uint64_t peak_memory = 0;
  bool peak_includes_baseline = false;
};

Status note_peak(Findings& findings) {
  MEMX_ASSIGN(const uint64_t peak, sys::peak_memory());
  findings.peak_memory = std::max(findings.peak_memory, peak);
  return {};
}

Status pass_through_pointers(const memx_model_t* model, Findings& findings) {
  uint64_t sum = 0;
  uint64_t size = 0;
  const Clock::time_point start = Clock::now();
  for (size_t i = 0; i < memx_model_tensor_count(model); ++i) {
    memx_tensor_info_t tensor{};
    tensor.struct_size = sizeof tensor;
    MEMX_TRY(call(memx_model_tensor_at(model, i, &tensor)));
    sum += bench::read_every_byte(bytes_of(tensor));
    size += tensor.size;
  }
  findings.pointers.add(size, start);
  findings.sums.push_back(sum);
  return note_peak(findings);
}

Status pass_of_baseline(const std::string& path, Findings& findings) {
  {
    MEMX_ASSIGN(auto reader, bench::DirectReader::open(path));
    const Clock::time_point start = Clock::now();
    MEMX_TRY(reader.pass());
    findings.baseline.add(reader.size(), start);
    findings.baseline_is_direct = reader.direct();
  }
  // The reader's buffers are gone again, and were not memx's.
  if (!sys::reset_peak_memory().ok()) findings.peak_includes_baseline = true;
  return {};
}

/// Reads the source in small pieces, past the page cache. Returns the sum that a pass must see.
Result<uint64_t> compare(const memx_model_t* model, const Source& source) {
  if (memx_model_tensor_count(model) != source.tensors.size()) {
    return fail(EIO, "the capsule and {} differ in their number of tensors", source.path);
  }
  MEMX_ASSIGN(const auto file, sys::File::open(source.path, sys::File::Caching::kDirect));
  std::vector<std::byte> buffer(sys::File::kBounceSize);
  uint64_t sum = 0;
  for (const Tensor& expected : source.tensors) {
    memx_tensor_info_t tensor{};
    tensor.struct_size = sizeof tensor;
    MEMX_TRY(call(memx_model_find_tensor(model, expected.name.c_str(), &tensor)));
    if (tensor.size != expected.size) return fail(EIO, "{} has the wrong size", expected.name);
    for (uint64_t at = 0; at < tensor.size; at += buffer.size()) {
      const MutableBytes piece(buffer.data(), std::min<uint64_t>(buffer.size(), tensor.size - at));
      MEMX_TRY(file.read_unaligned(expected.offset + at, piece));
      if (std::memcmp(piece.data(), &bytes_of(tensor)[at], piece.size()) != 0) {
        return fail(EIO, "{} differs from {} at or after its byte {}", expected.name, file.path(),
                    at);
      }
      sum += bench::read_every_byte(piece);
    }
  }
  return sum;
}

Status print(const Source& source, const std::string& capsule, const Findings& findings) {
  memx_counters_t counters{};
  counters.struct_size = sizeof counters;
  MEMX_TRY(call(memx_get_counters(&counters)));
  const uint64_t capsule_size = std::filesystem::file_size(capsule);
  const auto over = [](uint64_t a, uint64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  fmt::print("model         {} in {} tensors\n", format_size(source.size()), source.tensors.size());
  fmt::print("capsule       {}, ratio {:.3f}\n", format_size(capsule_size),
             over(source.size(), capsule_size));
  fmt::print("budget        {}, {:.1f}% of the model\n", format_size(counters.budget_bytes),
             100 * over(counters.budget_bytes, source.size()));
  fmt::print("peak memory   {} (VmHWM of the whole process, {} the baseline's buffers)\n",
             format_size(findings.peak_memory),
             findings.peak_includes_baseline ? "with" : "without");
  fmt::print("pointers      {}, median of {} passes, on {} and {}\n", findings.pointers.text(),
             kPasses, counters.fault_backend, counters.io_engine);
  fmt::print("direct reads  {}, of the raw file, in turn with those passes{}\n",
             findings.baseline.text(),
             findings.baseline_is_direct ? "" : " (buffered: no O_DIRECT on this file system)");
  fmt::print("speed         {:.2f} times that of direct reads\n",
             findings.pointers.median() / findings.baseline.median());
  fmt::print("compared      every byte of every tensor equals the source\n");
  return {};
}

Status demo(const std::string& source_path, const std::string& capsule) {
  MEMX_ASSIGN(const Source source, Source::open(source_path));
  if (std::getenv("MEMX_BUDGET") == nullptr) {
    MEMX_TRY(call(memx_set_budget(std::max(source.size() / 8, kSmallestBudget))));
  }
  memx_model_t* model = nullptr;
  MEMX_TRY(call(memx_model_open(capsule.c_str(), 0, &model)));
  const std::unique_ptr<memx_model_t, void (*)(memx_model_t*)> closer(model, memx_model_close);

  Findings findings;
  for (size_t pass = 0; pass < kPasses; ++pass) {
    MEMX_TRY(pass_through_pointers(model, findings));
    MEMX_TRY(pass_of_baseline(source_path, findings));
  }
  MEMX_ASSIGN(const uint64_t sum, compare(model, source));
  if (std::ranges::count(findings.sums, sum) != kPasses) {
    return fail(EIO, "a timed pass saw other bytes than those of {}", source_path);
  }
  MEMX_TRY(note_peak(findings));
  return print(source, capsule, findings);
}

}  // namespace
}  // namespace memx

int main(int argc, char** argv) {
  if (argc != 3) {
    fmt::print(stderr, "usage: demo SOURCE.safetensors CAPSULE\n");
    return 2;
  }
  const memx::Status status = memx::demo(argv[1], argv[2]);
  if (!status.ok()) fmt::print(stderr, "demo: {}\n", memx::printable(status.message()));
  return status.ok() ? 0 : 1;
}
