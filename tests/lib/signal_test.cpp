// The signal back end among other users of SIGSEGV, and near vm.max_map_count.
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <cstdarg>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "tests/lib/child_process.h"

namespace memx::test {
namespace {

using Signals = BackendTest;
INSTANTIATE_TEST_SUITE_P(Backends, Signals, testing::Values("signal", "signal-copy"), backend_name);

std::byte* closed_pages(size_t size, void* near = nullptr) {
  return static_cast<std::byte*>(
      ::mmap(near, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

struct sigaction install(int number, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action{}, previous{};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(number, &action, &previous);
  return previous;
}

/// As a garbage collector's would, it mends the fault.
std::atomic<int> mended = 0;
void mend(int /*number*/, siginfo_t* info, void* /*context*/) {
  ++mended;
  ::mprotect(info->si_addr, 1, PROT_READ);
}

size_t mapping_count() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

// The kernel takes 50 ms to list 64,000 mappings, and near the limit memx asks all the time. So the
// stripes lie above all that changes, and memx gets an empty line for each mapping from there on.
// The count is still the true one, and the kernel still enforces its limit.
uintptr_t abridged_from = 0;
size_t abridged_lines = 0;

std::string mappings_below(uintptr_t end) {
  std::ifstream maps("/proc/self/maps");
  std::string text;
  for (std::string line; std::getline(maps, line) && std::stoull(line, nullptr, 16) < end;) {
    text += line + '\n';
  }
  return text;
}

int open_abridged_maps() {
  const std::string text = mappings_below(abridged_from) + std::string(abridged_lines, '\n');
  const int file = ::memfd_create("maps", MFD_CLOEXEC);
  EXPECT_EQ(::pwrite(file, text.data(), text.size(), 0), std::ssize(text));
  return file;
}

/// Takes all but `left` of the mappings that the process may have. Returns that limit.
size_t crowd_mappings(size_t left) {
  size_t limit = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> limit;
  const size_t wanted = limit - left - mapping_count();
  std::byte* stripes = closed_pages(wanted * kPageSize,
                                    static_cast<std::byte*>(__builtin_frame_address(0)) - 4 * kGiB);
  for (size_t i = 1; i < wanted; i += 2) ::mprotect(stripes + i * kPageSize, kPageSize, PROT_READ);
  // There is usually room between the libraries and the stack, and new mappings go below both.
  if (const auto start = reinterpret_cast<uintptr_t>(stripes); start > ::getauxval(AT_BASE)) {
    abridged_lines = mapping_count() - std::ranges::count(mappings_below(start), '\n');
    abridged_from = start;
  }
  return limit;
}

TEST(Container, SignalsAndPreadAreChosenByProbing) {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "ThreadSanitizer cannot see write protection";
#endif
  sample();
  expect_in_child([] {
    ::unsetenv("MEMX_FAULTS");
    ::unsetenv("MEMX_IO");
    refuse_like_docker();
    ASSERT_OK(call(memx_set_budget(16 * kMiB)));
    ASSERT_OK(call(memx_set("faults", "uffd")));
    memx_model_t* model = nullptr;
    EXPECT_THAT(call(memx_model_open(sample().capsule.c_str(), 0, &model)),
                FailsWith(EPERM, "/dev/userfaultfd"));
    ASSERT_OK(call(memx_set("faults", "auto")));
    EXPECT_TRUE(same(tensor_bytes(open_model(sample().capsule), "large"), sample().large));
    EXPECT_THAT(counters().fault_backend, testing::StartsWith("signal"));
    EXPECT_STREQ(counters().io_engine, "pread");
  });
}

TEST_P(Signals, AForeignFaultEndsTheProcessAsEver) {
  const auto after_start = [&](auto fault) {
    return outcome([&] {
      std::signal(SIGSEGV, SIG_DFL);
      ASSERT_TRUE(Noise(kMiB, 1).is(1));
      fault();
    });
  };
  EXPECT_EQ(after_start([] { touch(closed_pages(1)); }), -SIGSEGV);
  EXPECT_EQ(after_start([] { ::raise(SIGSEGV); }), -SIGSEGV);
  const auto use_after_close = [] {
    const MutableBytes closed = tensor_bytes(open_model(sample().capsule), "large");
    touch(closed.data());
  };
  EXPECT_EQ(after_start(use_after_close), -SIGSEGV);
}

TEST_P(Signals, AnEarlierHandlerGetsItsOwnFaultsOnly) {
  run([] {
    install(SIGSEGV, mend);
    const Noise noise(2 * kBudget, 1);
    errno = EDOM;
    EXPECT_EQ(touch(closed_pages(1)), std::byte{0});
    EXPECT_TRUE(noise.is(1));
    EXPECT_EQ(errno, EDOM);
    EXPECT_EQ(mended, 1);
  });
}

TEST_P(Signals, ALaterHandlerThatCallsOursMakesNoCircle) {
  run([] {
    ASSERT_OK(call(memx_set("guard", "off")));
    install(SIGSEGV, mend);
    const Noise noise(2 * kBudget, 1);
    static std::atomic<int> seen = 0;
    static struct sigaction previous;
    // More often than memx has layers.
    for (int round = 1; round <= 40; ++round) {
      previous = install(SIGSEGV, [](int number, siginfo_t* info, void* context) {
        ++seen;
        previous.sa_sigaction(number, info, context);
      });
      memx_restore_fault_handler();
      if (round == 1) {
        EXPECT_TRUE(noise.is(1));
      }
      touch(closed_pages(1));
      EXPECT_EQ(seen, round);
      EXPECT_EQ(mended, round);
      ::sigaction(SIGSEGV, &previous, nullptr);
      memx_restore_fault_handler();
    }
  });
}

TEST_P(Signals, AReplacedHandlerComesBackByItself) {
  run([] {
    ASSERT_OK(call(memx_set("guard", "off")));
    const Noise noise(2 * kBudget, 1);
    install(SIGSEGV, mend);
    struct sigaction present{};
    do {
      ::usleep(10'000);
      ::sigaction(SIGSEGV, nullptr, &present);
    } while (present.sa_sigaction == mend);
    EXPECT_TRUE(noise.is(1));
    EXPECT_EQ(mended, 0);
  });
}

TEST_P(Signals, AnotherSignalsHandlerMayTouchManagedMemory) {
  run([] {
    static const Noise noise(2 * kBudget, 1);
    static std::atomic<size_t> at = 0;
    install(SIGUSR1, [](int, siginfo_t*, void*) {
      touch(&noise.bytes()[(at += 7 * kMiB) % noise.bytes().size()]);
    });
    const std::jthread sender([reader = ::pthread_self()](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ::usleep(2000)) ::pthread_kill(reader, SIGUSR1);
    });
    while (at < 500 * kMiB) ASSERT_TRUE(noise.is(1));
  });
}

TEST_P(Signals, DamageIsSigbusWithTheAddressEvenIfThatIsBlocked) {
  const std::string path = sample().damaged_capsule();
  static MutableBytes weights;
  const auto read = [&] {
    const OpenModel model = open_model(path);
    weights = tensor_bytes(model, "large");
    EXPECT_TRUE(same(weights, sample().large));
  };
  EXPECT_EQ(42, outcome([&] {
              install(SIGBUS, [](int, siginfo_t* info, void*) {
                const auto* address = static_cast<std::byte*>(info->si_addr);
                ::_exit(address > &weights.front() && address < &weights.back() ? 42 : 1);
              });
              read();
            }));
  EXPECT_EQ(-SIGBUS, outcome([&] {
    sigset_t bus;
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    ::pthread_sigmask(SIG_BLOCK, &bus, nullptr);
    read();
  }));
}

TEST_P(Signals, WithoutTheGuardOnlyAHeldRangeIsFitForSystemCalls) {
  run([&] {
    ASSERT_OK(call(memx_set("guard", "off")));
    const Noise noise(kMiB, 1);
    const MutableBytes bytes = noise.bytes();
    ASSERT_OK(call(memx_sleep(bytes.data(), kMiB, MEMX_SLEEP_DISK)));
    const sys::Descriptor file(::open((dir / "out").c_str(), O_RDWR | O_CREAT, 0600));
    EXPECT_EQ(::pwrite(file.get(), bytes.data(), kMiB, 0), -1);
    ASSERT_OK(call(memx_hold(bytes.data(), kMiB)));
    EXPECT_EQ(::pwrite(file.get(), bytes.data(), kMiB, 0), kMiB);
    noise.fill(2);
    EXPECT_TRUE(Noise(2 * kBudget, 3).is(3));
    EXPECT_EQ(::pread(file.get(), bytes.data(), kMiB, 0), kMiB);
    EXPECT_TRUE(noise.is(1));
  });
}

TEST_P(Signals, ScatteredPagesAndFreesKeepClearOfTheMappingLimit) {
  run([] {
    const size_t limit = crowd_mappings(1000);
    constexpr size_t kPages = 8000;
    auto* pages = static_cast<uint32_t*>(memx_runtime_malloc(kPages * kPageSize));
    std::vector<uint32_t> shadow(kPages);
    std::mt19937 random(1);
    for (uint32_t step = 1; step <= 600; ++step) {
      const size_t page = random() % kPages;
      ASSERT_EQ(std::exchange(pages[page * kPageSize / 4], step),
                std::exchange(shadow[page], step));
    }
    ASSERT_OK(call(memx_set_budget(256 * kMiB)));
    std::vector<Noise> blocks;
    blocks.reserve(2400);
    for (uint64_t i = 0; i < 2400; ++i) blocks.emplace_back(kPageSize, i);
    for (uint64_t i = 0; i < blocks.size(); i += 2) blocks[i].free();
    for (uint64_t i = 1; i < blocks.size(); i += 2) ASSERT_TRUE(blocks[i].is(i));
    EXPECT_LT(mapping_count(), limit);
  });
}

TEST_P(Signals, ScatteredHoldsAreRefusedBeforeTheMappingLimit) {
  run([] {
    crowd_mappings(1000);
    ASSERT_OK(call(memx_set_budget(256 * kMiB)));
    const Noise noise(2000 * kPageSize, 1);
    Status status;
    for (size_t at = 0; status.ok() && at < noise.bytes().size(); at += 2 * kPageSize) {
      status = call(memx_hold(&noise.bytes()[at], 1));
      ASSERT_OK(call(memx_sleep(&noise.bytes()[at + kPageSize], 1, MEMX_SLEEP_POOL)));
    }
    EXPECT_THAT(status, FailsWith(ENOMEM, "vm.max_map_count"));
    EXPECT_TRUE(noise.is(1));
  });
}

TEST_P(Signals, HoldsAreGrantedAgainOnceOthersHaveBeenReleased) {
  run([] {
    crowd_mappings(300);
    ASSERT_OK(call(memx_set_budget(256 * kMiB)));
    const OpenModel model = open_model(sample().capsule);
    const MutableBytes weights = tensor_bytes(model, "large");
    size_t end = 0;
    while (end < weights.size() && memx_model_hold(model.get(), &weights[end], 1) == 0) {
      end += 2 * kPageSize;
    }
    ASSERT_THAT(memx_last_error(), testing::HasSubstr("vm.max_map_count"));
    for (size_t at = 0; at < end; at += 2 * kPageSize) {
      ASSERT_OK(call(memx_model_release(model.get(), &weights[at], 1)));
    }
    EXPECT_OK(call(memx_model_hold(model.get(), &weights[end], 1)));
    EXPECT_TRUE(same(weights, sample().large));
  });
}

TEST_P(Signals, AModelWithMoreFramesThanThereAreMappings) {
  constexpr uint64_t kFrames = 400;
  const std::string path = dir / "sparse.safetensors";
  write_safetensors(path,
                    fmt::format(R"({{"w":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}}}})",
                                kFrames * kFrameSize),
                    "");
  const uint64_t start = std::filesystem::file_size(path);
  std::filesystem::resize_file(path, start + kFrames * kFrameSize);
  {
    std::fstream file(path);
    for (uint64_t frame = 0; frame < kFrames; ++frame) {
      file.seekp(static_cast<std::streamoff>(start + frame * kFrameSize))
          .put(static_cast<char>(frame));
    }
  }
  run([&] {
    crowd_mappings(300);
    ASSERT_OK(call(memx_set_budget(kGiB)));
    const OpenModel model = open_model(path);
    const MutableBytes weights = tensor_bytes(model, "w");
    for (uint64_t frame = 0; frame < 2 * kFrames; ++frame) {
      ASSERT_EQ(touch(&weights[frame % kFrames * kFrameSize]),
                static_cast<std::byte>(frame % kFrames));
    }
    // Frames that are filled in place share a mapping, so they can all stay.
    if (std::string_view(GetParam()) == "signal") {
      EXPECT_EQ(counters().resident_bytes, kFrames * kFrameSize);
    }
  });
}

}  // namespace
}  // namespace memx::test

// Takes the place of the C library's open(), for memx too.
[[gnu::visibility("default")]] int open_or_abridge(const char* path, int flags, ...) asm("open64");
int open_or_abridge(const char* path, int flags, ...) {
  if (memx::test::abridged_from != 0 && std::string_view(path) == "/proc/self/maps") {
    return memx::test::open_abridged_maps();
  }
  va_list rest;
  va_start(rest, flags);
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return ::openat(AT_FDCWD, path, flags, mode);
}
