// Files that memx writes appear whole or not at all, and one that changes gives no wrong byte.
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "capsule/extract.h"
#include "capsule/verify.h"
#include "tests/faults/samples.h"
#include "tests/faults/sweep.h"

namespace memx::test {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOldContents = "what was there before";

Scenario::Hook put_old_file(const std::string& name) {
  return [name](const std::string& folder) { write_file(folder + "/" + name, kOldContents); };
}

bool is_old(const std::string& path) {
  return fs::file_size(path) == kOldContents.size() &&
         std::ranges::equal(read_file(path), std::as_bytes(std::span(kOldContents)));
}

bool is_whole_capsule(const std::string& path) {
  const Result<std::unique_ptr<Capsule>> capsule = Capsule::open(path);
  return capsule.ok() && verify_capsule(**capsule).ok();
}

/// Replacing takes a link and a rename, so a kill between them leaves the new file beside the old.
Scenario::Hook expect_old_or_whole(const std::string& name, bool may_be_killed = false) {
  return [=](const std::string& folder) {
    EXPECT_TRUE(fs::exists(folder + "/" + name));
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const fs::path& file = entry.path();
      EXPECT_TRUE(file.filename() == name || may_be_killed) << file << " was left behind";
      EXPECT_TRUE(is_old(file) || is_whole_capsule(file)) << file << " is half written";
    }
  };
}

Bytes few_pages() { return Bytes(small_model().bytes).first(6 * kPageSize); }

/// Half of it is in the spill file.
std::byte* mixed_tensor(memx_runtime_context_t* context, Bytes bytes) {
  const Spared spared;
  std::byte* data = new_tensor(context, bytes);
  ATTEMPT(memx_sleep(data, bytes.size() / 2, MEMX_SLEEP_DISK));
  return data;
}

memx_runtime_context_t* spared_context() {
  const Spared spared;
  return new_context();
}

void export_snapshot(Bytes bytes) {
  mixed_tensor(spared_context(), bytes);
  ATTEMPT(memx_runtime_capsule_export(".", nullptr));
  std::array<std::byte, kPageSize> page;
  for (uint64_t rank = 0; rank < bytes.size() / kPageSize; ++rank) {
    ATTEMPT(memx_runtime_capsule_materialize_rank(rank, page.data(), page.size()));
    require_bytes(page.data(), bytes.subspan(rank * kPageSize, kPageSize));
  }
  memx_runtime_capsule_detach();
}

void export_archive(Bytes bytes) {
  memx_runtime_context_t* context = spared_context();
  void* data = mixed_tensor(context, bytes);
  ATTEMPT(memx_runtime_context_export_archive(context, data, "archive", nullptr));
  void* imported = nullptr;
  ATTEMPT(memx_runtime_context_import_archive(context, "archive", nullptr, &imported, nullptr));
  for (void* each : {data, imported}) {
    require_bytes(each, bytes);
    memx_runtime_context_free(context, each);
  }
  ATTEMPT(memx_runtime_context_destroy(context));
}

TEST_F(Faults, WhileExportingAndAttachingASnapshot) {
  fail_each_call({[bytes = few_pages()] { export_snapshot(bytes); }, put_old_file("heap.memx"),
                  expect_old_or_whole("heap.memx")});
}

TEST_F(Faults, WhileExportingAndImportingAnArchive) {
  fail_each_call({[bytes = few_pages()] { export_archive(bytes); }, put_old_file("archive"),
                  expect_old_or_whole("archive")});
}

void kill_self() { std::raise(SIGKILL); }

TEST_F(Faults, AKilledExportLeavesTheOldFileOrTheNewOne) {
  const Bytes bytes = is_exhaustive() ? small_model().bytes : few_pages();
  interrupt_each_call({[&] { export_snapshot(bytes); }, put_old_file("heap.memx"),
                       expect_old_or_whole("heap.memx", true)},
                      kill_self, SIGKILL);
  interrupt_each_call({[&] { export_archive(bytes); }, put_old_file("archive"),
                       expect_old_or_whole("archive", true)},
                      kill_self, SIGKILL);
}

/// As attempt(), for what memx-capsule calls. It reports std::bad_alloc itself.
template <class Step>
void attempt_as_tool(Step step) {
  try {
    const Status status = step();
    if (status.ok()) return;
    const Spared spared;
    require_named(status.code(), status.message());
  } catch (const std::bad_alloc&) {
    require_named(ENOMEM, "out of memory");
  }
  const Spared spared;
  const Status again = step();
  require(again.ok(), "a call that had failed did not recover", again.message());
}

Status extract_to_here(const std::string& path) {
  MEMX_ASSIGN(const auto capsule, Capsule::open(path));
  return extract_capsule(*capsule, ".", sys::Existing::kReplace);
}

TEST_F(Faults, WhileBuildingACapsule) {
  const SampleModel& sample = small_model();
  const std::vector<std::byte> original = read_file(sample.source);
  const auto run = [&] {
    const BuildOptions options{sys::Existing::kReplace, 2};
    attempt_as_tool([&] { return build_capsule(sample.source, "built", options).status(); });
    const Spared spared;
    require(extract_to_here("built").ok() && read_file("model.safetensors") == original,
            "wrong bytes");
    fs::remove("model.safetensors");
  };
  fail_each_call({run, put_old_file("built"), expect_old_or_whole("built"), false});
}

TEST_F(Faults, WhileExtractingACapsule) {
  const SampleModel& sample = small_model();
  const std::vector<std::byte> original = read_file(sample.source);
  const auto run = [&] {
    attempt_as_tool([&] {
      Status status = extract_to_here(sample.capsule);
      const Spared spared;
      require(read_file("model.safetensors") == original ||
                  (!status.ok() && is_old("model.safetensors")),
              "wrong bytes");
      return status;
    });
  };
  const auto expect_nothing_else = [](const std::string& folder) {
    EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
  };
  fail_each_call({run, put_old_file("model.safetensors"), expect_nothing_else, false});
}

/// Two files of one size and header, which differ in every page.
struct Versions {
  Versions() {
    std::vector<std::byte> file = read_file(old.source);
    std::ranges::copy(bytes, file.end() - std::ssize(bytes));
    write_file(source, file);
    MEMX_CHECK(build_capsule(source, capsule).ok());
  }

  void require_either(const void* data) const {
    if (std::memcmp(data, bytes.data(), bytes.size()) != 0) require_bytes(data, old.bytes);
  }

  const SampleModel& old = small_model();
  const std::vector<std::byte> bytes = bf16_weights(old.bytes.size(), 1);
  const ScratchDir dir;
  const std::string source = dir / "model.safetensors";
  const std::string capsule = dir / "model.memx";
};

void require_blamed(std::string_view message) {
  ++ledger().refusals;
  require(ledger().struck && message.find("model") != std::string_view::npos,
          "the error does not name the file", message);
}

class ChangingFile : public Faults {
 protected:
  /// At each call the file "model" is cut in half, and then in other runs replaced by a rename.
  static void meddle(Scenario scenario, const std::string& old, const std::string& newer) {
    scenario.prepare = [&](const std::string& folder) { fs::copy(old, folder + "/model"); };
    const auto cut = [] { fs::resize_file("model", fs::file_size("model") / 2); };
    const auto replace = [&] {
      fs::copy(newer, "newer");
      fs::rename("newer", "model");
    };
    interrupt_each_call(scenario, cut, SIGBUS);
    interrupt_each_call(scenario, replace, 0);
  }
};

TEST_F(ChangingFile, GivesAnOpenModelTheBytesOfOneVersionOrAnError) {
  const Versions versions;
  std::vector<std::byte> copy(versions.bytes.size());
  const auto run = [&] {
    spared_context();
    memx_model_t* model = nullptr;
    if (memx_model_open("model", 0, &model) != 0) return require_blamed(memx_last_error());
    void* data = nullptr;
    require(memx_model_data(model, "w", &data, nullptr) == 0, "no tensor");
    if (memx_model_copy(model, data, copy.size(), copy.data()) == 0) {
      versions.require_either(copy.data());
      require_bytes(data, copy);
    } else {
      require_blamed(memx_last_error());
    }
    memx_model_close(model);
  };
  meddle({run}, versions.old.source, versions.source);
  meddle({run}, versions.old.capsule, versions.capsule);
}

TEST_F(ChangingFile, GivesABuildTheBytesOfOneVersionOrAnError) {
  const Versions versions;
  const auto run = [&] {
    const Status status = build_capsule("model", "built").status();
    const Spared spared;
    require(fs::exists("built") == status.ok(), "the output does not match the result");
    if (!status.ok()) return require_blamed(status.message());
    require(extract_to_here("built").ok(), "the capsule is damaged");
    const std::vector<std::byte> file = read_file("model");
    require(file.size() == fs::file_size(versions.source), "the file is short");
    versions.require_either(&file[file.size() - versions.bytes.size()]);
  };
  meddle({.run = run, .uses_pager = false}, versions.old.source, versions.source);
}

}  // namespace
}  // namespace memx::test
