#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "capsule/capsule.h"
#include "capsule/capsule_writer.h"
#include "tests/lib/runtime/fixture.h"

namespace memx::test {
namespace {

namespace fs = std::filesystem;

/// Stands in for a full disk.
template <class Call>
int with_files_up_to(rlim_t size, const Call& call) {
  rlimit usual{};
  EXPECT_EQ(::getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tight{size, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  EXPECT_EQ(::setrlimit(RLIMIT_FSIZE, &tight), 0);
  const int result = call();
  EXPECT_EQ(::setrlimit(RLIMIT_FSIZE, &usual), 0);
  std::signal(SIGXFSZ, handler);
  return result;
}

class Files : public RuntimeTest {
 protected:
  int export_to(void* ptr, const std::string& path, uint64_t* size = nullptr) {
    return memx_runtime_context_export_archive(ctx, ptr, path.c_str(), size);
  }

  int import_from(const std::string& path, const memx_runtime_tensor_desc_t* desc = nullptr) {
    return memx_runtime_context_import_archive(ctx, path.c_str(), desc, &imported, &imported_size);
  }

  static memx_runtime_capsule_stats_t capsule() {
    memx_runtime_capsule_stats_t out;
    check(memx_runtime_capsule_stats(&out));
    return out;
  }

  static void flip_byte(const std::string& path, size_t offset) {
    Data bytes = read_file(path);
    bytes[offset] = ~bytes[offset];
    write_file(path, bytes);
  }

  const ScratchDir dir;
  const std::string archive = dir / "archive";
  const std::string folder = dir / "capsule";
  void* imported = nullptr;
  size_t imported_size = 0;
};

TEST_F(Files, AnArchiveKeepsBytesAndDescriptor) {
  Data data = bf16_weights(100 * kPage + 6, 1);
  std::ranges::copy(random_bytes(kPage, 2), data.begin());
  std::fill_n(data.begin() + kPage, kPage, std::byte{0});
  auto desc = describe(MEMX_TENSOR_ROLE_KV_CACHE, kHot);
  desc.layout = MEMX_TENSOR_LAYOUT_BLOCKED;
  desc.rank = 2;
  desc.shape[1] = 7;
  desc.stride[0] = 9;
  std::byte* memory = fill(tensor(data.size(), desc), data);
  write_file(archive, "replace me");
  uint64_t size = 0;
  ASSERT_EQ(export_to(memory, archive, &size), 0) << memx_last_error();
  EXPECT_EQ(size, fs::file_size(archive));
  EXPECT_EQ(info(memory).compressed_pages, 100);

  const uint64_t compressions = stats().compressions;
  ASSERT_EQ(import_from(archive), 0) << memx_last_error();
  fs::remove(archive);
  const auto copy = info(imported);
  EXPECT_EQ(imported_size, data.size());
  EXPECT_GE(copy.compressed_pages, 100);
  EXPECT_EQ(stats().compressions - compressions, copy.compressed_pages);
  EXPECT_THAT(
      (std::array{copy.tensor_role, copy.tensor_dtype, copy.tensor_layout, copy.tensor_flags}),
      testing::ElementsAre(desc.role, desc.dtype, desc.layout, kSealed));
  EXPECT_TRUE(holds(imported, data) && holds(memory, data));

  ASSERT_EQ(export_to(imported, archive), 0);
  const auto again = must(Capsule::open(archive));
  EXPECT_EQ(again->attributes(0).at("shape1"), 7);
  EXPECT_EQ(again->attributes(0).at("stride0"), 9);
}

TEST_F(Files, AnImportTakesAFullDescriptorOrElseTheStoredOne) {
  ASSERT_EQ(export_to(plain(100), archive), 0);
  auto desc = describe(MEMX_TENSOR_ROLE_ACTIVATION, kHot);
  ASSERT_EQ(import_from(archive, &desc), 0);
  EXPECT_EQ(info(imported).tensor_role, MEMX_TENSOR_ROLE_ACTIVATION);
  EXPECT_EQ(info(imported).tensor_flags, kSealed);
  desc.role = 6;
  EXPECT_THAT(import_from(archive, &desc), Refuses(EINVAL, "role"));
  desc.struct_size = 96;
  ASSERT_EQ(import_from(archive, &desc), 0);
  EXPECT_EQ(info(imported).tensor_role, MEMX_TENSOR_ROLE_WEIGHT);
  EXPECT_EQ(info(imported).tensor_layout, MEMX_TENSOR_LAYOUT_ROW_MAJOR);
}

TEST_F(Files, AFailedImportLeavesNothingBehind) {
  std::byte* memory = sealed(bf16_weights(100 * kPage, 3));
  ASSERT_EQ(export_to(memory, archive), 0);
  memx_runtime_free(memory);
  ASSERT_EQ(memx_runtime_context_set_quota(ctx, kPage), 0);
  EXPECT_THAT(import_from(archive), Refuses(ENOMEM, "quota"));
  ASSERT_EQ(memx_runtime_context_set_quota(ctx, 0), 0);
  const auto good = must(Capsule::open(archive));

  const std::string undecodable = dir / "undecodable";
  auto writer = must(CapsuleWriter::create(undecodable, sys::Existing::kRefuse));
  ASSERT_OK(writer.append({Codec::kZstd, random_bytes(100, 4)}));
  writer.add_tensor({.name = "tensor", .dtype = "", .shape = {}, .size = 1}, good->attributes(0));
  ASSERT_OK(writer.finish());
  EXPECT_THAT(import_from(undecodable), Refuses(EIO, undecodable + ": page 0"));

  flip_byte(archive, good->stored_bytes());
  EXPECT_THAT(import_from(archive), Refuses(EIO, "damaged"));
  fs::resize_file(archive, 1000);
  EXPECT_THAT(import_from(archive), Refuses(EIO, "truncated"));
  write_file(archive, random_bytes(1000, 5));
  EXPECT_THAT(import_from(archive), Refuses(EINVAL, archive));
  EXPECT_THAT(import_from(dir / "missing"), Refuses(ENOENT, "missing"));
  EXPECT_EQ(import_from(""), EINVAL);
  EXPECT_EQ(memx_runtime_context_import_archive(ctx, "x", nullptr, nullptr, nullptr), EINVAL);
  EXPECT_EQ(imported, nullptr);
  EXPECT_EQ(imported_size + stats().virtual_bytes + stats().pool_used_bytes, 0);
  EXPECT_EQ(accounts().allocations_total, 1);
}

TEST_F(Files, AFailedExportKeepsTheOldFile) {
  std::byte* memory = sealed(bf16_weights(10 * kPage, 6));
  EXPECT_EQ(export_to(memory, ""), EINVAL);
  EXPECT_EQ(export_to(memory, dir / "missing/archive"), ENOENT);
  write_file(archive, "old");
  EXPECT_EQ(with_files_up_to(kPage, [&] { return export_to(memory, archive); }), EIO);
  const auto export_all = [&] { return memx_runtime_capsule_export(folder.c_str(), nullptr); };
  EXPECT_EQ(with_files_up_to(kPage, export_all), EIO);
  EXPECT_EQ(fs::file_size(archive), 3);
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(Files, WithTheDiskFullDataStaysAndAllocationsFail) {
  ASSERT_EQ(memx_set_budget(16 * kMiB), 0);
  const Data data = random_bytes(24 * kMiB, 9);
  std::byte* memory = plain(data.size());
  const auto overfill = [&] {
    fill(memory, data);
    EXPECT_TRUE(holds(memory, data));
    EXPECT_THAT(error_of(memx_runtime_context_malloc(ctx, 1)), Refuses(ENOMEM, "spill"));
    // Here, since a folder cannot be changed once pages have reached it.
    EXPECT_EQ(memx_set_budget(64 * kMiB), 0);
    return memx_set("spill_dir", "auto");
  };
  EXPECT_EQ(with_files_up_to(0, overfill), 0);
  EXPECT_EQ(accounts().pressure_events, 1);
  ASSERT_EQ(memx_set_budget(16 * kMiB), 0);
  EXPECT_TRUE(holds(memory, data));
  EXPECT_NE(memx_runtime_context_malloc(ctx, 1), nullptr) << memx_last_error();
}

TEST_F(Files, ACapsuleHasEveryLivePageAndOutlivesTheRuntime) {
  const Data data = bf16_weights(8 * kPage, 7);
  const auto page = [&](size_t index) { return Bytes(data).subspan(index * kPage, kPage); };
  sealed(Bytes(data).first(2 * kPage));
  ASSERT_EQ(memx_runtime_trim(8 + 16, nullptr), 0);
  std::byte* gap = sealed(page(2));
  sealed(page(3));
  std::byte* hot = fill(tensor(kPage, MEMX_TENSOR_ROLE_ACTIVATION), page(4));
  checked(memx_runtime_malloc(1));
  memx_runtime_free(gap);
  uint64_t size = 0;
  ASSERT_EQ(memx_runtime_capsule_export(folder.c_str(), &size), 0) << memx_last_error();
  EXPECT_EQ(size, fs::file_size(folder + "/heap.memx"));
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(residence(hot), "R");
  memx_runtime_shutdown();

  EXPECT_EQ(capsule().ent_count, 5);
  EXPECT_EQ(capsule().dense, 0);
  Data out(kPage);
  const uint32_t pidxs[] = {0, 1, 3, 4, 5};
  for (uint64_t rank = 0; rank < 5; ++rank) {
    uint32_t pidx = 0;
    ASSERT_EQ(memx_runtime_capsule_pidx_at(rank, &pidx), 0);
    EXPECT_EQ(pidx, pidxs[rank]);
    const Data expected = rank == 4 ? Data(kPage) : Data(page(pidx).begin(), page(pidx).end());
    ASSERT_EQ(memx_runtime_capsule_materialize(pidx, out.data(), kPage), 0);
    EXPECT_TRUE(out == expected) << pidx;
    out.assign(kPage, std::byte{1});
    ASSERT_EQ(memx_runtime_capsule_materialize_rank(rank, out.data(), kPage), 0);
    EXPECT_TRUE(out == expected) << rank;
  }
  EXPECT_THAT(memx_runtime_capsule_materialize(2, out.data(), kPage), Refuses(ENOENT, "pidx 2"));
  EXPECT_EQ(memx_runtime_capsule_materialize(6, out.data(), kPage), ENOENT);
  EXPECT_EQ(memx_runtime_capsule_materialize_rank(5, out.data(), kPage), ENOENT);
  EXPECT_EQ(memx_runtime_capsule_materialize(2, out.data(), kPage - 1), EINVAL);
  EXPECT_EQ(memx_runtime_capsule_pidx_at(0, nullptr), EINVAL);
  EXPECT_EQ(capsule().materialize_bytes, 10 * kPage);
  EXPECT_EQ(memx_runtime_is_active(), 0);
}

TEST_F(Files, TheVectorCallDoesAllOrFails) {
  constexpr uint32_t kPages = 600;
  constexpr size_t kStride = kPage + 3;
  const Data data = bf16_weights(kPages * kPage, 8);
  sealed(data);
  ASSERT_EQ(memx_runtime_capsule_export(folder.c_str(), nullptr), 0);
  std::vector<uint32_t> pidxs(kPages + 50);
  for (uint32_t i = 0; i < pidxs.size(); ++i) pidxs[i] = i * 7 % kPages;
  const auto count = static_cast<uint32_t>(pidxs.size());
  Data out(count * kStride);
  ASSERT_EQ(memx_runtime_capsule_materialize_v(pidxs.data(), count, out.data(), kStride), 0);
  for (size_t i = 0; i < count; ++i) {
    ASSERT_TRUE(holds(&out[i * kStride], Bytes(data).subspan(pidxs[i] * kPage, kPage))) << i;
  }
  EXPECT_EQ(capsule().dense, 1);
  EXPECT_EQ(capsule().materialize_batch_pages, count);
  EXPECT_THAT(capsule().materialize_spans, testing::AllOf(testing::Gt(0), testing::Lt(20)));

  EXPECT_EQ(memx_runtime_capsule_materialize_v(pidxs.data(), 0, out.data(), kPage), EINVAL);
  EXPECT_EQ(memx_runtime_capsule_materialize_v(pidxs.data(), 1, out.data(), kPage - 1), EINVAL);
  EXPECT_EQ(memx_runtime_capsule_materialize_v(pidxs.data(), 3, out.data(), SIZE_MAX), EINVAL);
  flip_byte(folder + "/heap.memx", 1000);
  EXPECT_THAT(memx_runtime_capsule_materialize_v(pidxs.data(), count, out.data(), kStride),
              Refuses(EIO, "damaged"));
  pidxs.back() = kPages;
  EXPECT_EQ(memx_runtime_capsule_materialize_v(pidxs.data(), count, out.data(), kStride), ENOENT);
}

TEST_F(Files, AFailedAttachStillDetaches) {
  EXPECT_THAT(memx_runtime_capsule_export(folder.c_str(), nullptr), Refuses(ENOENT, "nothing"));
  std::byte* memory = plain(1);
  EXPECT_EQ(memx_runtime_capsule_export("", nullptr), EINVAL);
  EXPECT_EQ(memx_runtime_capsule_export((dir / "two/levels").c_str(), nullptr), EIO);
  ASSERT_EQ(memx_runtime_capsule_export(folder.c_str(), nullptr), 0);
  EXPECT_EQ(capsule().attached, 1);
  EXPECT_THAT(memx_runtime_capsule_attach(dir.path().c_str()), Refuses(EIO, "heap.memx"));
  const auto detached = capsule();
  EXPECT_EQ(detached.attached + detached.ent_count + detached.ledger_bytes, 0);
  uint32_t pidx = 0;
  EXPECT_THAT(memx_runtime_capsule_pidx_at(0, &pidx), Refuses(ENOENT, "no capsule"));

  const std::string file = folder + "/heap.memx";
  EXPECT_EQ(import_from(file), EINVAL);
  fs::resize_file(file, 130);
  EXPECT_EQ(memx_runtime_capsule_attach(folder.c_str()), EIO);
  ASSERT_EQ(export_to(memory, file), 0);
  EXPECT_EQ(memx_runtime_capsule_attach(folder.c_str()), EINVAL);
  EXPECT_EQ(memx_runtime_capsule_attach(nullptr), EINVAL);
}

TEST_F(Files, ReadingALargeCapsuleTakesOneThreadAndLittleMemory) {
  constexpr size_t kSize = 4 * kGiB;
  std::byte* memory = tensor(kSize);
  for (size_t offset = 0; offset < kSize; offset += kSize / 64) {
    fill(memory + offset, bf16_weights(4 * kPage, offset));
  }
  ASSERT_EQ(memx_runtime_capsule_export(folder.c_str(), nullptr), 0) << memx_last_error();
  // NOLINTNEXTLINE(bugprone-command-processor): both paths are the test's own.
  EXPECT_EQ(std::system(fmt::format("'{}' '{}'", std::getenv("MEMX_TEST_READER"), folder).c_str()),
            0);
}

}  // namespace
}  // namespace memx::test
