// The back ends that the allocator's tests run on.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <map>
#include <memx/allocator.hpp>

#include "core/units.h"

namespace memx::test {

/// Its addresses fault when touched, as a device's do; the bytes are kept elsewhere. Fails the test
/// on a wrong free, a leak or a copy out of bounds. Thread-safe.
class FakeDevice final : public Backend {
 public:
  explicit FakeDevice(size_t capacity = SIZE_MAX) : room_(capacity) {}
  ~FakeDevice() override { EXPECT_EQ(blocks_.size(), 0U) << "leaked"; }

  void* allocate(size_t size, size_t alignment) override {
    const std::lock_guard lock(mutex_);
    if (size > room_) throw AllocationError("the device is full");
    room_ -= size;
    void* const block = addresses_.allocate(mapped_size(size), std::max(alignment, 64 * kKiB));
    EXPECT_EQ(mprotect(block, mapped_size(size), PROT_NONE), 0);
    blocks_[reinterpret_cast<uintptr_t>(block)].resize(size);
    return block;
  }

  void deallocate(void* block, size_t size) noexcept override {
    const std::lock_guard lock(mutex_);
    const auto entry = blocks_.extract(reinterpret_cast<uintptr_t>(block));
    ASSERT_TRUE(entry && entry.mapped().size() == size) << "not a live block";
    addresses_.deallocate(block, mapped_size(size));
    room_ += size;
  }

  void copy(void* to, const void* from, size_t size) override {
    const std::lock_guard lock(mutex_);
    std::memcpy(bytes_behind(to, size), bytes_behind(from, size), size);
  }

  void populate(void* /*block*/, size_t /*size*/) override {}
  bool host_accessible() const noexcept override { return false; }

 private:
  /// Large enough for a mapping of its own.
  static size_t mapped_size(size_t size) { return std::max(size, kMiB); }

  void* bytes_behind(const void* pointer, size_t size) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    const auto next = blocks_.upper_bound(address);
    if (next != blocks_.begin()) {
      auto& [start, bytes] = *std::prev(next);
      if (address - start < bytes.size()) {
        EXPECT_LE(address - start + size, bytes.size());
        return bytes.data() + (address - start);
      }
    }
    return const_cast<void*>(pointer);
  }

  HostBackend addresses_;
  std::mutex mutex_;
  size_t room_;
  std::map<uintptr_t, std::vector<std::byte>> blocks_;
};

inline constexpr size_t kBudget = 64 * kMiB;

/// `kind` is "host", "managed" or "device".
inline Allocator allocator_of(const std::string& kind, const AllocatorOptions& options = {}) {
  if (kind == "host") return Allocator::host(options);
  if (kind == "device") return Allocator(std::make_shared<FakeDevice>(), options);
  EXPECT_EQ(memx_set_budget(kBudget), 0) << memx_last_error();
  return Allocator::managed(options);
}

class OnBackends : public testing::TestWithParam<std::string> {
 public:
  static std::string name(const testing::TestParamInfo<std::string>& kind) { return kind.param; }

 protected:
  static Allocator make(const AllocatorOptions& options = {}) {
    return allocator_of(GetParam(), options);
  }
};

}  // namespace memx::test
