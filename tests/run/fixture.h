// These tests run with libmemx_preload.so, as a program under memx-run does. The test program
// itself maps no model, so each child starts memx with settings of its own.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <filesystem>
#include <random>

#include "tests/lib/child_process.h"

namespace memx::test {

inline constexpr size_t kKernelPage = 4096;

/// Under a name that has no meaning, or the builder could not read it back.
inline void pack(const std::string& source, const std::string& capsule) {
  must(build_capsule(source, capsule + ".new"));
  std::filesystem::rename(capsule + ".new", capsule);
}

/// Three times the budget. The tensors are out of layer order, and few begin at a page.
struct RunSample {
  RunSample() {
    std::vector<GeneratedTensor> tensors;
    std::mt19937_64 chance(1);
    for (const int layer : {0, 10, 11, 1, 2, 3, 4, 5, 6, 7, 8, 9}) {
      for (const char* part : {"input_layernorm", "mlp.down_proj", "self_attn.q_proj"}) {
        const size_t size = part[0] == 'i' ? chance() % 3000 : 5 * kMiB / 4 + chance() % kMiB / 2;
        tensors.push_back({fmt::format("layers.{}.{}.weight", layer, part), 2 * size});
      }
    }
    write_generated_model(source, tensors);
    pack(source, capsule);
    bytes = read_file(source);
    ::chmod(dir.path().c_str(), 0755);
  }

  ScratchDir dir;
  std::string source = dir / "model.safetensors";
  std::string capsule = dir / "packed.memx";
  std::vector<std::byte> bytes;
};

inline const RunSample& run_sample() {
  static const RunSample made;
  return made;
}

/// Zeros until the library has been loaded.
inline memx_counters_t run_counters() {
  auto values = sized<memx_counters_t>();
  if (void* library = ::dlopen("libmemx_runtime.so.0", RTLD_LAZY | RTLD_NOLOAD)) {
    reinterpret_cast<decltype(&memx_get_counters)>(::dlsym(library, "memx_get_counters"))(&values);
  }
  return values;
}

inline std::byte* map(int fd, size_t size, int protection, int flags, uint64_t offset = 0) {
  void* address = ::mmap(nullptr, size, protection, flags, fd, static_cast<off_t>(offset));
  if (address == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return static_cast<std::byte*>(address);
}

/// 0 for a call that has not failed.
template <class Result>
int error_of(Result result) {
  return result == Result(-1) ? errno : 0;
}

/// In each back end, on the file and on its capsule. "uffd" is that of a user who is not root.
class RunTest : public testing::TestWithParam<std::tuple<const char*, bool>> {
 protected:
  static constexpr uint64_t kBudget = 24 * kMiB;

  void SetUp() override {
    run_sample();
    if (backend().starts_with("uffd") && !has_userfaultfd()) {
      GTEST_SKIP() << backend() << " is not available here";
    }
  }

  static std::string_view backend() { return std::get<0>(GetParam()); }
  static bool is_capsule() { return std::get<1>(GetParam()); }
  static const std::string& path() {
    return is_capsule() ? run_sample().capsule : run_sample().source;
  }
  static Bytes expected() { return run_sample().bytes; }
  static int open_model() { return ::open(path().c_str(), O_RDONLY); }

  int outcome(const std::function<void()>& body) const {
    ::chmod(dir.path().c_str(), 0777);
    return outcome_of(spawn([&] {
      ::setenv("MEMX_FAULTS", std::get<0>(GetParam()), 1);
      ::setenv("MEMX_BUDGET", std::to_string(kBudget).c_str(), 1);
      ::setenv("MEMX_SPILL_DIR", dir.path().c_str(), 1);
      if (backend() == "uffd" && ::geteuid() == 0) become_nobody();
      EXPECT_NO_THROW(body());
    }));
  }
  void run(const std::function<void()>& body) const { EXPECT_EQ(outcome(body), 0); }

  ScratchDir dir;

 private:
  static bool has_userfaultfd() {
    constexpr int kUserModeOnly = 1;
    const long fd = ::syscall(SYS_userfaultfd, kUserModeOnly);
    return fd >= 0 && ::close(static_cast<int>(fd)) == 0;
  }

  static void become_nobody() {
    // That loads the library, whose folder may be closed to other users.
    struct stat facts{};
    ::stat(run_sample().capsule.c_str(), &facts);
    ASSERT_EQ(::setuid(65534), 0);
    // Or /proc/self would be root's.
    ::prctl(PR_SET_DUMPABLE, 1);
  }
};

inline std::string run_test_name(const testing::TestParamInfo<RunTest::ParamType>& test) {
  return backend_name({std::get<0>(test.param), 0}) +
         (std::get<1>(test.param) ? "_capsule" : "_file");
}

}  // namespace memx::test
