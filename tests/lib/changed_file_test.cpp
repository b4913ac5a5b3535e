// What others do to the files of an open model.
#include <fcntl.h>
#include <fmt/core.h>
#include <memx/model_files.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/lib/child_process.h"
#include "tests/support/fork_skips.h"

namespace memx::test {
namespace {

namespace fs = std::filesystem;

/// The kernel's clock for files moves in ticks.
void next_tick() { ::usleep(12'000); }

void touch_file(const std::string& path) {
  next_tick();
  ASSERT_EQ(::utimensat(AT_FDCWD, path.c_str(), nullptr, 0), 0);
}

/// A file that is open for writing in place.
class Writer {
 public:
  explicit Writer(const std::string& path) : file_(path, std::ios::in | std::ios::out) {
    next_tick();
  }
  void put(uint64_t offset, Bytes bytes) {
    file_.seekp(static_cast<std::streamoff>(offset));
    file_.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    ASSERT_TRUE(file_.flush());
  }

 private:
  std::fstream file_;
};

/// Version 3, with one F16 tensor named "large" and no metadata.
void write_gguf(const std::string& path, Bytes data) {
  std::string bytes = "GGUF";
  const auto put = [&](auto value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  put(uint32_t{3});
  for (const uint64_t count : {1, 0, 5}) put(count);
  bytes += "large";
  put(uint32_t{1});
  put(uint64_t{data.size() / 2});
  put(uint32_t{1});
  put(uint64_t{0});
  bytes.resize(round_up(bytes.size(), 32));
  write_file(path, bytes.append(reinterpret_cast<const char*>(data.data()), data.size()));
}

/// A copy of the sample, whose "large" is more than the budget.
class ChangedFile : public BackendTest {
 protected:
  /// Offsets in "large" that are far from each other, and from the samples taken when it opens.
  static constexpr uint64_t kEarly = kMiB, kLate = 25 * kMiB;

  void SetUp() override {
    BackendTest::SetUp();
    fs::copy_file(sample().source, path);
  }

  static Status copy(const OpenModel& model, uint64_t offset) {
    std::vector<std::byte> page(kPageSize);
    MEMX_TRY(call(memx_model_copy(model.get(), &tensor_bytes(model, "large")[offset], page.size(),
                                  page.data())));
    EXPECT_TRUE(same(page, Bytes(sample().large).subspan(offset, page.size())));
    return {};
  }

  /// Changes one byte of "large".
  void spoil(Writer& writer, uint64_t offset) const {
    const uint64_t start = fs::file_size(path) - sample().large.size() - sample().small.size();
    const std::byte other = ~sample().large[offset];
    writer.put(start + offset, {&other, 1});
  }
  void spoil(uint64_t offset) const {
    Writer writer(path);
    spoil(writer, offset);
  }

  static auto is_refused() { return FailsWith(EIO, "model.safetensors: was changed"); }

  const std::string path = dir / "model.safetensors";
};

TEST_P(ChangedFile, OneWithTheSameBytesGoesOnBeingRead) {
  run([&] {
    const std::vector<std::function<void()>> habits = {
        [&] { touch_file(path); },
        [&] { fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1)); },
        [&] { fs::permissions(path, fs::perms::owner_all); },
        [&] { fs::create_hard_link(path, dir / "link"); },
        [&] { Writer(path).put(0, read_file(sample().source)); },
        [&] { write_file(path, read_file(sample().source)); },
        [&] { fs::remove(path); },
        [&] { touch_file(dir / "link"); }};
    const OpenModel model = open_model(path);
    const Bytes large = tensor_bytes(model, "large");
    for (size_t step = 0; step < habits.size(); ++step) {
      habits[step]();
      const Bytes part = large.subspan(step * 4 * kMiB, kMiB);
      EXPECT_TRUE(same(part, Bytes(sample().large).subspan(step * 4 * kMiB, kMiB))) << step;
    }
    EXPECT_TRUE(same(large, sample().large));
    char brace = 0;
    EXPECT_OK(call(memx_model_read_file(model.get(), "model.safetensors", 8, 1, &brace)));
    EXPECT_EQ(brace, '{');
  });
}

TEST_P(ChangedFile, ShardsAndGgufFilesMayBeTouchedToo) {
  run([&] {
    const ScratchDir shards;
    fs::rename(path, shards / "m-1-of-2.safetensors");
    write_generated_model(shards / "m-2-of-2.safetensors", {{"other", kMiB}});
    write_gguf(dir / "model.gguf", sample().large);
    const OpenModel sharded = open_model(shards.path());
    const OpenModel gguf = open_model(dir / "model.gguf");
    for (const OpenModel* model : {&sharded, &gguf}) EXPECT_OK(copy(*model, kEarly));
    touch_file(dir / "model.gguf");
    for (const fs::path& shard : fs::directory_iterator(shards.path())) touch_file(shard);
    for (const OpenModel* model : {&sharded, &gguf}) {
      EXPECT_TRUE(same(tensor_bytes(*model, "large"), sample().large));
    }
    EXPECT_TRUE(same(tensor_bytes(sharded, "other"), bf16_weights(kMiB, 0)));
  });
}

TEST_P(ChangedFile, TouchesAmidReadsAndForksDoNoHarm) {
  SKIP_FORK_UNDER_ASAN();
  run([&] {
    const OpenModel model = open_model(path);
    const auto scan = [&] { EXPECT_TRUE(same(tensor_bytes(model, "large"), sample().large)); };
    EXPECT_OK(copy(model, kEarly));
    const pid_t toucher = spawn([&] {
      for (int times = 0; times < 10; ++times) touch_file(path);
    });
    std::thread beside(scan);
    const pid_t child = spawn(scan);
    scan();
    beside.join();
    EXPECT_EQ(outcome_of(child), 0);
    EXPECT_EQ(outcome_of(toucher), 0);
  });
}

TEST_P(ChangedFile, AChangeToWhatWasReadStopsTheRestInParentAndChild) {
  run([&] {
    const OpenModel model = open_model(path);
    EXPECT_OK(copy(model, kEarly));
    spoil(kEarly);
    const auto touch_late = [&] {
      // A sanitizer has a handler of its own.
      std::signal(SIGBUS, SIG_DFL);
      touch(&tensor_bytes(model, "large")[kLate]);
    };
    EXPECT_EQ(outcome_of(spawn(touch_late)), -SIGBUS);
    EXPECT_THAT(copy(model, kLate), is_refused());
    touch_file(path);
    EXPECT_THAT(copy(model, kLate), is_refused());
    Writer(path).put(0, read_file(sample().source));
    EXPECT_OK(copy(model, kLate));
  });
}

TEST_P(ChangedFile, ANewShardIsNotReadBesideAnOldOne) {
  run([&] {
    const ScratchDir shards;
    const std::string second = shards / "m-2-of-2.safetensors";
    fs::create_symlink(path, shards / "m-1-of-2.safetensors");
    write_generated_model(second, {{"other", 4 * kMiB}});
    const OpenModel model = open_model(shards.path());
    EXPECT_OK(copy(model, kEarly));
    spoil(kEarly);
    Writer(second).put(100 * kKiB, random_bytes(8, 1));
    std::byte first{};
    EXPECT_THAT(call(memx_model_copy(model.get(), tensor_bytes(model, "other").data(), 1, &first)),
                FailsWith(EIO, "m-1-of-2.safetensors: was changed"));
  });
}

TEST_P(ChangedFile, AChangeIsSeenAlthoughItsTimeIsPutBack) {
  run([&] {
    fs::current_path(dir.path());
    const OpenModel model = open_model("model.safetensors");
    fs::current_path("/");
    touch(&tensor_bytes(model, "large")[kEarly]);
    const fs::file_time_type before = fs::last_write_time(path);
    spoil(kEarly);
    fs::last_write_time(path, before);
    EXPECT_THAT(copy(model, kLate), is_refused());
    next_tick();
    fs::remove(path);
    EXPECT_THAT(copy(model, kLate), is_refused());
  });
}

TEST_P(ChangedFile, BytesThatWereReadAsAFileCountToo) {
  run([&] {
    const OpenModel model = open_model(path);
    std::vector<std::byte> bytes(kMiB);
    const uint64_t offset = kEarly - 4321;
    ASSERT_OK(
        call(memx_model_read_file(model.get(), "model.safetensors", offset, kMiB, bytes.data())));
    EXPECT_TRUE(same(bytes, Bytes(read_file(path)).subspan(offset, kMiB)));
    spoil(kEarly);
    EXPECT_THAT(copy(model, kLate), is_refused());
  });
}

TEST_P(ChangedFile, OtherWeightsOrAnotherHeaderAreRefusedBeforeAnythingIsRead) {
  run([&] {
    const OpenModel with_other_weights = open_model(path);
    Writer(path).put(8 * kMiB, bf16_weights(5 * kMiB, 7));
    EXPECT_THAT(copy(with_other_weights, kLate), is_refused());

    const OpenModel with_other_header = open_model(path);
    Writer(path).put(10, as_bytes(std::span("x", 1)));
    EXPECT_THAT(copy(with_other_header, kLate), is_refused());
  });
}

INSTANTIATE_TEST_SUITE_P(Backends, ChangedFile,
                         testing::Values("uffd-move", "uffd-copy", "signal", "signal-copy"),
                         backend_name);

/// These wait for seconds, and the back end has no part in them.
class WrittenFile : public ChangedFile {};

TEST_P(WrittenFile, IsRefusedWhileAWriterHasChangedOnlyWhatWasNotRead) {
  run([&] {
    const OpenModel model = open_model(path);
    EXPECT_OK(copy(model, kLate));
    Writer writer(path);
    spoil(writer, kEarly);
    EXPECT_THAT(copy(model, kEarly), FailsWith(EIO, "is still being written"));
  });
}

TEST_P(WrittenFile, MustStandStillWhereWritersCannotBeSeen) {
  run([&] {
    const OpenModel model = open_model(path);
    refuse_calls({SYS_fstatfs}, EACCES);
    touch_file(path);
    EXPECT_OK(copy(model, kLate));

    std::atomic<bool> done = false;
    spoil(kEarly);
    std::thread writing([&] {
      while (!done) spoil(kEarly);
    });
    EXPECT_THAT(copy(model, kEarly), FailsWith(EIO, "is still being written"));
    done = true;
    writing.join();
  });
}

INSTANTIATE_TEST_SUITE_P(Backends, WrittenFile, testing::Values("signal"), backend_name);

}  // namespace
}  // namespace memx::test
