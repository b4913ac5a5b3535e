// Models and allocations for the tests that run in the guest.
#pragma once

#include <memx_runtime.h>
#include <unistd.h>

#include <fstream>

#include "core/checksum.h"
#include "tests/lib/fixtures.h"

namespace memx::test {

/// Reads a model of make_models.cpp once, and compares each tensor with its checksum there.
inline void expect_right_bytes(const OpenModel& model, const std::string& sums_path) {
  std::ifstream sums(sums_path);
  std::string name;
  size_t tensors = 0;
  for (uint64_t expected = 0; sums >> name >> expected; ++tensors) {
    ASSERT_EQ(checksum(tensor_bytes(model, name.c_str())), expected) << name;
  }
  EXPECT_EQ(tensors, memx_model_tensor_count(model.get()));
}

/// Waits for background work, far longer than it should ever take.
template <class Condition>
bool eventually(Condition condition) {
  for (int tries = 0; tries < 600 && !condition(); ++tries) ::usleep(100'000);
  return condition();
}

/// Words that differ by place and by seed, and are cheap to make under emulation.
struct Pattern {
  static constexpr Pattern noise(uint64_t seed) { return {seed, UINT64_MAX, 0}; }
  /// BF16 values with four exponents, which shrink to about two thirds.
  static constexpr Pattern weights(uint64_t seed) {
    return {seed, 0x81FF81FF81FF81FF, 0x3C003C003C003C00};
  }

  uint64_t at(size_t index) const {
    uint64_t word = (seed << 40 | index) + 1;
    for (int round = 0; round < 2; ++round) {
      word *= 0x9E3779B97F4A7C15;
      word ^= word >> 32;
    }
    return (word & varying) | fixed;
  }

  void fill(std::span<uint64_t> words) const {
    for (size_t i = 0; i < words.size(); ++i) words[i] = at(i);
  }

  size_t count_wrong(std::span<const uint64_t> words) const {
    size_t wrong = 0;
    for (size_t i = 0; i < words.size(); ++i) wrong += words[i] != at(i);
    return wrong;
  }

  uint64_t seed;
  uint64_t varying;
  uint64_t fixed;
};

/// A BF16 tensor in a context of its own. Not thread-safe.
class Allocation {
 public:
  /// Throws if memx refuses.
  explicit Allocation(size_t size, uint32_t flags = 0) : size_(size) {
    memx_runtime_tensor_desc_t description{};
    description.role = MEMX_TENSOR_ROLE_WEIGHT;
    description.dtype = MEMX_TENSOR_DTYPE_BF16;
    description.flags = flags;
    if (memx_runtime_context_create("guest", &context_) == 0) {
      data_ = memx_runtime_context_malloc_tensor(context_, size, &description);
    }
    if (data_ == nullptr) throw std::runtime_error(memx_last_error());
  }
  Allocation(const Allocation&) = delete;
  ~Allocation() {
    memx_runtime_context_free(context_, data_);
    EXPECT_OK(call(memx_runtime_context_destroy(context_)));
  }

  std::span<uint64_t> words() const { return {static_cast<uint64_t*>(data_), size_ / 8}; }

  void compress() const {
    uint64_t pages = 0;
    EXPECT_OK(call(memx_runtime_context_force_compress_range(context_, data_, 0, size_, &pages)));
    EXPECT_EQ(pages, size_ / kPageSize);
  }

 private:
  memx_runtime_context_t* context_ = nullptr;
  void* data_ = nullptr;
  size_t size_;
};

}  // namespace memx::test
