// Runs one workload in a process of its own, and prints figures as "name value" lines.
#include <memx.h>
#include <memx_runtime.h>

#include <cstring>
#include <random>
#include <string_view>

#include "bench/require.h"
#include "bench/support/read_bytes.h"
#include "core/sys/peak_memory.h"

namespace memx::bench {
namespace {

void scan_model(const char* path) {
  memx_model_t* model = nullptr;
  require(memx_model_open(path, 0, &model));
  for (int pass = 0; pass < 5; ++pass) {
    for (size_t i = 0; i < memx_model_tensor_count(model); ++i) {
      memx_tensor_info_t info{};
      info.struct_size = sizeof info;
      require(memx_model_tensor_at(model, i, &info));
      read_every_byte({static_cast<const std::byte*>(info.data), info.size});
    }
  }
}

/// Random words; or with `compressible`, BF16-like ones with few exponents.
uint64_t word_at(uint64_t index, bool compressible) {
  uint64_t word = (index + 1) * 0x9E3779B97F4A7C15;
  word = (word ^ word >> 32) * 0xD6E8FEB86659FD93;
  word ^= word >> 32;
  return compressible ? (word & 0x81FF81FF81FF81FF) | 0x3C003C003C003C00 : word;
}

void write_and_read_back(uint64_t size, bool compressible) {
  memx_runtime_context_t* context = nullptr;
  require(memx_runtime_context_create(nullptr, &context));
  memx_runtime_tensor_desc_t desc{};
  desc.role = MEMX_TENSOR_ROLE_KV_CACHE;
  desc.dtype = MEMX_TENSOR_DTYPE_BF16;
  auto* words = static_cast<uint64_t*>(memx_runtime_context_malloc_tensor(context, size, &desc));
  if (words == nullptr) require(errno);
  for (uint64_t i = 0; i < size / 8; ++i) words[i] = word_at(i, compressible);
  uint64_t differences = 0;
  for (uint64_t i = 0; i < size / 8; ++i) differences |= words[i] ^ word_at(i, compressible);
  if (differences != 0) require(fail(EIO, "other bytes were read back"));
}

void attach_and_materialize(const char* directory) {
  require(memx_runtime_capsule_attach(directory));
  memx_runtime_capsule_stats_t stats{};
  require(memx_runtime_capsule_stats(&stats));
  std::mt19937_64 random(1);
  std::array<uint64_t, kPageSize / 8> page;
  for (int i = 0; i < 5000; ++i) {
    const uint64_t rank = random() % stats.ent_count;
    require(memx_runtime_capsule_materialize_rank(rank, page.data(), kPageSize));
    if (page[0] != word_at(rank * page.size(), true)) require(fail(EIO, "a wrong page was read"));
  }
}

void run(std::string_view work, const char* argument) {
  if (work == "scan") {
    scan_model(argument);
  } else if (work == "write") {
    write_and_read_back(std::stoull(argument), false);
  } else if (work == "export") {
    write_and_read_back(4 * kGiB, true);
    require(memx_runtime_capsule_export(argument, nullptr));
  } else if (work == "attach") {
    attach_and_materialize(argument);
  } else {
    require(fail(EINVAL, "unknown workload {}", work));
  }
  memx_counters_t counters{};
  counters.struct_size = sizeof counters;
  require(memx_get_counters(&counters));
  fmt::print("peak {}\nwritten {}\nbookkeeping {}\nmanaged {}\n", required(sys::peak_memory()),
             counters.disk_written_bytes, counters.bookkeeping_bytes, counters.managed_bytes);
}

}  // namespace
}  // namespace memx::bench

int main(int count, char** arguments) {
  if (count != 3) {
    fmt::print(stderr, "This program is run by memx-bench.\n");
    return 2;
  }
  memx::bench::run(arguments[1], arguments[2]);
  return 0;
}
