#include <rapidcheck.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "capsule/build.h"
#include "capsule/extract.h"
#include "core/checksum.h"
#include "tests/capsule/models.h"

namespace memx::test {
namespace {

using format::Entry;
using format::Header;

class Damage : public testing::Test {
 protected:
  void SetUp() override {
    write_file(dir / "source", model.file());
    ASSERT_OK(build_capsule(dir / "source", path));
    file = read_file(path);
    std::memcpy(&header, file.data(), sizeof header);
  }

  /// In place, since truncating a file makes some file systems sync it.
  Status verify(const Buffer& bytes) {
    std::fstream(path).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    std::filesystem::resize_file(path, bytes.size());
    return verify_file(path);
  }

  /// Makes every checksum right again, taking the parts to lie where `header` says.
  Buffer resealed(Buffer bytes) const {
    const auto part = [&](uint64_t offset, uint64_t size) { return Bytes(&bytes[offset], size); };
    Header changed;
    std::memcpy(&changed, bytes.data(), sizeof changed);
    for (uint64_t page = 0; page < header.total_pages(); ++page) {
      const Entry entry = entry_in(bytes, page);
      if (entry.size() == 0 || entry.offset() + entry.size() > header.catalog_offset()) continue;
      const uint64_t sum = page_checksum(part(entry.offset(), entry.size()));
      set_entry(bytes, page, {entry.offset(), entry.size(), sum, entry.codec()});
    }
    const uint64_t block_sum = format::block_checksum(
        changed, 0, part(header.index_offset(), header.total_pages() * sizeof(Entry)));
    std::memcpy(&bytes[bytes.size() - sizeof block_sum], &block_sum, sizeof block_sum);
    changed.catalog_checksum = checksum(part(header.catalog_offset(), header.catalog_size));
    changed.checksum = changed.expected_checksum();
    std::memcpy(bytes.data(), &changed, sizeof changed);
    return bytes;
  }

  Entry entry_in(const Buffer& bytes, uint64_t page) const {
    Entry entry;
    std::memcpy(&entry, &bytes[header.index_offset() + page * sizeof entry], sizeof entry);
    return entry;
  }

  void set_entry(Buffer& bytes, uint64_t page, Entry entry) const {
    std::memcpy(&bytes[header.index_offset() + page * sizeof entry], &entry, sizeof entry);
  }

  Status verify_with(const std::function<void(Header&)>& change) {
    Header changed = header;
    change(changed);
    Buffer bytes = file;
    std::memcpy(bytes.data(), &changed, sizeof changed);
    return verify(resealed(bytes));
  }

  // Page 0 is shared by the two small tensors, 1 is zero, 2 is whole and 3 is its short end.
  const Model model{{{"a", "BF16", {200}, bf16_weights(400, 1)},
                     {"b", "U8", {30}, random_bytes(30, 2), 5},
                     {"c", "U8", {kPageSize}, Buffer(kPageSize)},
                     {"d", "U8", {kPageSize + 9}, Buffer(kPageSize + 9, std::byte{7})}}};
  ScratchDir dir;
  const std::string path = dir / "c.memx";
  Buffer file;
  Header header;
};

TEST_F(Damage, AFlippedBitInAnyByteFailsVerify) {
  ASSERT_OK(verify(file));
  for (size_t at = 0; at < file.size(); ++at) {
    Buffer bytes = file;
    bytes[at] ^= std::byte{1} << at % 8;
    const bool in_magic_or_version = at < offsetof(Header, page_size);
    ASSERT_THAT(verify(bytes), FailsWith(in_magic_or_version ? EINVAL : EIO, path))
        << "byte " << at;
  }
}

TEST_F(Damage, AnyTruncationFailsToOpen) {
  for (size_t size = file.size() - 1; size > 0; --size) {
    std::filesystem::resize_file(path, size);
    ASSERT_THAT(open_image(path), FailsWith(EIO, path + ": truncated")) << size << " bytes";
  }
}

TEST_F(Damage, TruncationAfterOpeningFailsTheRead) {
  const auto capsule = must(Capsule::open(path));
  std::filesystem::resize_file(path, file.size() - 1);
  std::vector<Piece> pieces;
  EXPECT_THAT(capsule->locate({0, 1}, pieces), FailsWith(EIO, path + ": truncated"));
}

TEST_F(Damage, NamesTheCause) {
  EXPECT_THAT(Capsule::open(dir / "absent"), FailsWith(ENOENT, dir / "absent"));
  EXPECT_THAT(Capsule::open(dir / "source"), FailsWith(EINVAL, "source: not a capsule"));
  EXPECT_THAT(verify({}), FailsWith(EIO, "empty"));
  EXPECT_OK(verify_with([](Header&) {}));
  EXPECT_THAT(verify_with([](Header& h) { h.version = 2; }), FailsWith(EINVAL, "2 is newer"));
  EXPECT_THAT(verify_with([](Header& h) { h.note_use(static_cast<Codec>(255)); }),
              FailsWith(EINVAL, "codec 255"));
  EXPECT_THAT(verify_with([](Header& h) { h.image_pages += uint64_t{1} << 63; }),
              FailsWith(EINVAL, "inconsistent"));
  EXPECT_THAT(verify_with([](Header& h) { --h.image_data_size; }), FailsWith(EINVAL, "add up"));
  file.push_back({});
  EXPECT_THAT(verify(file), FailsWith(EINVAL, "appended"));
}

TEST_F(Damage, BytesThatNoPageCoversFailVerify) {
  set_entry(file, 2, {0, 0, 0, Codec::kZero});
  EXPECT_THAT(verify(resealed(file)), FailsWith(EINVAL, "page 3 is stored out of order"));
}

TEST_F(Damage, APageMayRepeatAnEarlierOne) {
  set_entry(file, 1, entry_in(file, 0));
  ASSERT_OK(verify(resealed(file)));
  const Buffer image = read_image(*must(open_image(path)));
  EXPECT_EQ(std::memcmp(&image[0], &image[kPageSize], kPageSize), 0);
}

TEST_F(Damage, VerifyDecodes) {
  const Entry entry = entry_in(file, 2);
  ASSERT_NE(entry.codec(), Codec::kRaw);
  std::memset(&file[entry.offset()], 0xff, entry.size());
  EXPECT_THAT(verify(resealed(file)), FailsWith(EIO, path + ": damaged: page 2"));
}

TEST_F(Damage, ExtractLeavesNothingOfADamagedFile) {
  file[entry_in(file, 3).offset()] ^= std::byte{1};
  write_file(path, file);
  EXPECT_THAT(extract_capsule(*must(Capsule::open(path)), dir / "out", sys::Existing::kRefuse),
              FailsWith(EIO, path));
  EXPECT_THAT(names_in(dir.path()), testing::Not(testing::Contains("out")));
}

TEST_F(Damage, MutationsWithTheirChecksumsFixedAreRefusedOrHarmless) {
  const auto place = rc::gen::resize(
      100, rc::gen::oneOf(rc::gen::inRange<size_t>(0, header.catalog_offset()),
                          rc::gen::inRange<size_t>(0, sizeof header),
                          rc::gen::inRange<size_t>(header.catalog_offset(), header.index_offset()),
                          rc::gen::inRange<size_t>(header.index_offset(), file.size())));
  const auto value = rc::gen::resize(
      100, rc::gen::oneOf(rc::gen::arbitrary<uint8_t>(), rc::gen::element<uint8_t>(0, 0x7f, 0xff)));
  EXPECT_TRUE(rc::check([&] {
    for (int round = 0; round < 20; ++round) {
      Buffer bytes = file;
      const size_t at = *place;
      std::memset(&bytes[at], *value,
                  std::min(*rc::gen::element<size_t>(1, 1, 2, 9), file.size() - at));
      if (const Status status = verify(resealed(bytes)); !status.ok()) {
        RC_ASSERT(status.code() == EINVAL || status.code() == EIO);
        RC_ASSERT(status.message().starts_with(path));
        continue;
      }
      const auto capsule = must(Capsule::open(path));
      const Buffer image = read_image(*capsule);
      for (const Tensor& tensor : capsule->tensors()) {
        RC_ASSERT(tensor.offset <= image.size() && tensor.size <= image.size() - tensor.offset);
      }
      for (const StoredFile& stored : capsule->files()) {
        RC_ASSERT(stored.size() <= stored.segments.size() * header.total_pages() * kPageSize);
      }
    }
  }));
}

}  // namespace
}  // namespace memx::test
