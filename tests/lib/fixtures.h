// Files and checks for the tests of memx.h.
#pragma once

#include <memx.h>

#include <cstring>

#include "capsule/build.h"
#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"

namespace memx::test {

/// A call's result with its message, for EXPECT_OK and FailsWith.
inline Status call(int error) { return error == 0 ? Status() : Status(error, memx_last_error()); }

template <class Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

inline memx_counters_t counters() {
  auto values = sized<memx_counters_t>();
  EXPECT_OK(call(memx_get_counters(&values)));
  return values;
}

struct CloseModel {
  void operator()(memx_model_t* model) const { memx_model_close(model); }
};
using OpenModel = std::unique_ptr<memx_model_t, CloseModel>;

inline OpenModel open_model(const std::string& path, uint32_t flags = 0) {
  memx_model_t* model = nullptr;
  if (memx_model_open(path.c_str(), flags, &model) != 0)
    throw std::runtime_error(memx_last_error());
  return OpenModel(model);
}

inline MutableBytes tensor_bytes(const OpenModel& model, const char* name) {
  void* data = nullptr;
  size_t size = 0;
  if (memx_model_data(model.get(), name, &data, &size) != 0) {
    throw std::runtime_error(memx_last_error());
  }
  return {static_cast<std::byte*>(data), size};
}

inline bool same(Bytes a, Bytes b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

inline void write_safetensors(const std::string& path, const std::string& header,
                              const std::string& data) {
  const uint64_t size = header.size();
  write_file(path, std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + data);
}

/// A model of twice the smallest budget, in both forms.
struct Sample {
  static constexpr size_t kLargeSize = 32 * kMiB + 6;

  Sample() {
    write_generated_model(source, {{"large", large.size()}, {"small", small.size()}});
    must(build_capsule(source, capsule));
  }

  /// A copy of the capsule with one bit flipped in the middle of "large".
  std::string damaged_capsule() const {
    std::vector<std::byte> bytes = read_file(capsule);
    bytes[bytes.size() / 2] ^= std::byte{4};
    write_file(dir / "damaged.capsule", bytes);
    return dir / "damaged.capsule";
  }

  ScratchDir dir;
  std::string source = dir / "sample.safetensors";
  std::string capsule = dir / "sample.capsule";
  std::vector<std::byte> large = bf16_weights(kLargeSize, 0);
  std::vector<std::byte> small = bf16_weights(100, 1);
};

/// Made once per process.
inline const Sample& sample() {
  static const Sample made;
  return made;
}

}  // namespace memx::test
