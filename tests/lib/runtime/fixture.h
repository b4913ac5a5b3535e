// A fresh runtime with one context, and short names for the calls that most tests need.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "memx.h"
#include "memx_runtime.h"
#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"

namespace memx::test {

inline constexpr size_t kPage = kPageSize;
inline constexpr uint32_t kReadMostly = MEMX_TENSOR_FLAG_READ_MOSTLY;
inline constexpr uint32_t kSequential = MEMX_TENSOR_FLAG_SEQUENTIAL;
inline constexpr uint32_t kHot = MEMX_TENSOR_FLAG_HOT;
inline constexpr uint32_t kNoCompress = MEMX_TENSOR_FLAG_NO_COMPRESS;
inline constexpr uint32_t kCold = MEMX_TENSOR_FLAG_COLD;
inline constexpr uint32_t kSealed = kCold | kReadMostly;

using Data = std::vector<std::byte>;

/// The call returned `code`, and memx_last_error() contains `words`.
MATCHER_P2(Refuses, code, words, "") {  // NOLINT(readability-identifier-naming)
  *result_listener << "last error: " << memx_last_error();
  return arg == code && std::string_view(memx_last_error()).find(words) != std::string_view::npos;
}

/// errno if the pointer is null, else 0.
inline int error_of(const void* result) { return result == nullptr ? errno : 0; }

inline bool holds(const void* memory, Bytes expected) {
  return std::memcmp(memory, expected.data(), expected.size()) == 0;
}

/// For what happens in the background. Gives up after 20 s.
template <class Condition>
bool eventually(const Condition& condition) {
  for (int attempt = 0; attempt < 2000; ++attempt) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

/// Bytes that every codec shrinks, and that differ from page to page.
inline Data compressible(size_t size, uint64_t seed) {
  const Data words = random_bytes(size / 32 + 1, seed);
  Data data(size);
  for (size_t i = 0; i < size; ++i) data[i] = words[i / 32];
  return data;
}

inline memx_runtime_tensor_desc_t describe(uint32_t role, uint32_t flags = 0,
                                           uint32_t dtype = MEMX_TENSOR_DTYPE_BF16) {
  memx_runtime_tensor_desc_t desc{};
  desc.struct_size = sizeof desc;
  desc.role = role;
  desc.dtype = dtype;
  desc.layout = MEMX_TENSOR_LAYOUT_ROW_MAJOR;
  desc.flags = flags;
  return desc;
}

inline memx_runtime_ws_tile_t tile_of(void* ptr, size_t rows, size_t cols, size_t elem_size,
                                      size_t col_start, size_t col_count, uint32_t flags = 0) {
  return {0, flags, ptr, rows, cols, elem_size, col_start, col_count, 0, 0, 0};
}

class RuntimeTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(memx_set_budget(256 * kMiB), 0) << memx_last_error();
    ASSERT_EQ(memx_runtime_context_create("test", &ctx), 0) << memx_last_error();
  }

  void TearDown() override {
    memx_runtime_shutdown();
    memx_runtime_capsule_detach();
    EXPECT_EQ(memx_runtime_context_destroy(ctx), 0);
  }

  static std::byte* checked(void* memory) {
    if (memory == nullptr) throw std::runtime_error(memx_last_error());
    return static_cast<std::byte*>(memory);
  }

  static void check(int code) {
    if (code != 0) throw std::runtime_error(memx_last_error());
  }

  std::byte* plain(size_t size) { return checked(memx_runtime_context_malloc(ctx, size)); }

  std::byte* tensor(size_t size, const memx_runtime_tensor_desc_t& desc) {
    return checked(memx_runtime_context_malloc_tensor(ctx, size, &desc));
  }

  std::byte* tensor(size_t size, uint32_t role = MEMX_TENSOR_ROLE_WEIGHT, uint32_t flags = 0) {
    return tensor(size, describe(role, flags));
  }

  static std::byte* fill(std::byte* memory, Bytes data) {
    std::ranges::copy(data, memory);
    return memory;
  }

  /// A tensor that holds `data`, compressed.
  std::byte* sealed(Bytes data, uint32_t role = MEMX_TENSOR_ROLE_WEIGHT) {
    std::byte* memory = fill(tensor(data.size(), role), data);
    check(memx_runtime_context_seal_range(ctx, memory, 0, data.size(), nullptr));
    return memory;
  }

  uint64_t force(void* ptr) {
    uint64_t pages = 0;
    check(memx_runtime_context_force_compress_range(ctx, ptr, 0, info(ptr).size, &pages));
    return pages;
  }

  static memx_runtime_allocation_info_t info(const void* ptr) {
    memx_runtime_allocation_info_t out;
    check(memx_runtime_get_allocation_info(ptr, &out));
    return out;
  }

  static memx_runtime_allocation_info_t page_info(const void* ptr, size_t page) {
    memx_runtime_allocation_info_t out;
    check(memx_runtime_get_allocation_info_range(ptr, page * kPage, 1, &out));
    return out;
  }

  /// A letter for each page: H if it is pinned, c if it is COLD, and otherwise a dot.
  static std::string heat(const void* ptr) {
    std::string letters(info(ptr).page_count, '.');
    for (size_t page = 0; page < letters.size(); ++page) {
      const uint32_t flags = page_info(ptr, page).tensor_flags;
      if ((flags & kCold) != 0) letters[page] = 'c';
      if ((flags & (kHot | kNoCompress)) != 0) letters[page] = 'H';
    }
    return letters;
  }

  /// A letter for each page: z if it is compressed, else R.
  static std::string residence(const void* ptr) {
    std::string letters(info(ptr).page_count, 'R');
    for (size_t page = 0; page < letters.size(); ++page) {
      if (page_info(ptr, page).compressed_pages == 1) letters[page] = 'z';
    }
    return letters;
  }

  static memx_runtime_stats_t stats() {
    memx_runtime_stats_t out;
    check(memx_runtime_get_stats(&out));
    return out;
  }

  static memx_counters_t counters() {
    memx_counters_t out{};
    out.struct_size = sizeof out;
    check(memx_get_counters(&out));
    return out;
  }

  memx_runtime_context_stats_t accounts() const {
    memx_runtime_context_stats_t out;
    check(memx_runtime_context_get_stats(ctx, &out));
    return out;
  }

  memx_runtime_context_t* ctx = nullptr;
};

}  // namespace memx::test
