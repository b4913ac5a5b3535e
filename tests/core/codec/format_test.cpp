// Capsules hold these formats for ever. The bytes below must always decode as they do today.
#include <string>
#include <string_view>

#include "tests/core/codec/pages.h"
#include "tests/support/expect.h"

namespace memx::test {
namespace {

Data from_hex(std::string_view text) {
  std::string digits(text);
  std::erase(digits, ' ');
  return elements<uint8_t>(
      [&](size_t i) { return std::stoi(digits.substr(2 * i, 2), nullptr, 16); }, digits.size() / 2);
}

void expect_decodes(Codec codec, std::string_view encoded, Data plain) {
  plain.resize(kPageSize);
  EXPECT_TRUE(decode_everywhere({codec, from_hex(encoded)}) == plain) << encoded;
}

void expect_decodes(Codec codec, std::string_view encoded, std::string_view plain) {
  expect_decodes(codec, encoded, from_hex(plain));
}

/// A zstd frame of one run-length block: four times 0x7F.
const std::string kFrame = "28b52ffd 20 04 230000 7f";

TEST(Format, NumbersNamesAndFamilies) {
  std::string table;
  for (uint8_t number = 0; number <= 13; ++number) {
    const auto codec = static_cast<Codec>(number);
    table += fmt::format("{}:{:x} ", codec_name(codec), codec_family(codec));
  }
  EXPECT_EQ(table,
            "raw:0 zero:0 lz4:0 zstd:0 tiered:87 entropy:87 byte-split:81 bit-planes:82 "
            "delta-split:84 zstd-split:86 sparse:83 tensor-lz4:85 tensor-zstd:85 packed:87 ");
}

// These encodings are worked out from docs/codecs.md, not taken from the encoder.
TEST(Format, WholePageCodecs) {
  expect_decodes(Codec::kRaw, "010203", "010203");
  expect_decodes(Codec::kZero, "", "");
  expect_decodes(Codec::kSparse, "0207 0008 0100 0109", "00000708 0000 0009");
  for (const Codec codec : {Codec::kLz4, Codec::kTensorLz4}) {
    expect_decodes(codec, "14 61 0100 50 6263646566", "61 6161616161616161 6263646566");
  }
  for (const Codec codec : {Codec::kZstd, Codec::kTensorZstd}) {
    expect_decodes(codec, kFrame, "7f7f7f7f");
  }
}

TEST(Format, TwoTiersOfBf16) {
  expect_decodes(Codec::kTiered,
                 "0500 03 09  00 02 7f7e80 0200 7d8182 0100 1a1c 0302 01  0081027f03",
                 "803f 01bf 0240 ff40 8300");
}

TEST(Format, TiersWithBitPlanesOfFp16) {
  expect_decodes(Codec::kTiered, "0300 01 09  83 01 3c3840 0000 0204 010306  112233",
                 "113f 22ba 33c0");
}

TEST(Format, OtherPlanes) {
  expect_decodes(Codec::kTiered, "0200 04 10  7f 0081 22 11", "1122803f 112281bf");
  expect_decodes(Codec::kByteSplit, "0200 02 05  00 01 0203 0405", "04020100 05030100");
  expect_decodes(Codec::kBitPlanes, "0900 00 02  05 00 40 0f01 3300", "4545414144444040 41");
  expect_decodes(Codec::kDeltaSplit, "0300 01 01 ff3b  00 81827f", "003c 023c 013c");
  expect_decodes(Codec::kEntropy, "0400 03 0d  0a00" + kFrame + "00010280", "803f 813f 823f 80bf");
  expect_decodes(Codec::kZstdSplit, "0400 01 03  01 0a00" + kFrame, "7f01 7f01 7f01 7f01");
}

TEST(Format, TwoBlocksOfPackedBf16) {
  const std::string_view encoded =
      "38f4120cf0005d810449a3450995631ac5123fe2125db0265aa3742ba66309d7"
      "01264b7095badf04294e7398bde2072c51769bc0e50a2f54799ec3e80d32577c"
      "a1c6eb10355a7fa4c9ee13385d82a7ccf1163b6085aacff4193e6388add2f71c"
      "e2237ca3066b81672bb74138d7301ef0307c92047881560984412bc5011ed312"
      "41668bb0d5fa1f44698eb3d8fd22476c91b6db00254a6f94b9de03284d7297bc"
      "e1062b50759abfe4092e53789dc2e70c31567ba0c5ea0f34597ea3c8ed12375c"
      "3032343631333537b0b2b4b6b1b5b3b7  0500 7f  6400 01  8000";
  Data plain = elements<uint16_t>(
      [](size_t i) {
        const size_t high = 0x30 + (i * i + i / 5) % 8 + (i % 3 == 0 ? 0x80 : 0);
        return high << 8 | (i * 37 + 1) % 256;
      },
      256);
  plain[2 * 5 + 1] = std::byte{0x7F};
  plain[2 * 100 + 1] = std::byte{0x01};
  expect_decodes(Codec::kPacked, encoded, plain);
  EXPECT_EQ(round_trip(plain, {.element = Element::kBf16, .role = Role::kWeight, .packed = true}),
            (Stored{Codec::kPacked, from_hex(encoded)}));
}

TEST(Format, ThePackedPageOfTheDocs) {
  const auto zeros = [](size_t bytes) { return std::string(2 * bytes, '0'); };
  expect_decodes(Codec::kPacked,
                 "21 02 00" + zeros(29) + "80 01 02" + zeros(29) + "ff" + zeros(31) + "00 3f bf" +
                     zeros(13) + "0200 40  4000",
                 "803f 01bf 0240" + zeros(58) + "ffbf");
}

TEST(Format, EncoderWritesTheSameBytesAsEver) {
  const Data plain = elements<uint16_t>(
      [](size_t i) {
        return 0x4000 - 0x80 * std::countr_zero(i + 1) + i * 37 % 128 + i % 2 * 0x8000;
      },
      64);
  EXPECT_EQ(round_trip(plain, {Element::kBf16, Role::kWeight}).bytes,
            from_hex("2000 03 09  00 01 807f7e 0400 a2a2a2a2 88888888 7d7c7d7b"
                     "00a54aef14b95e8328cd72973ce106ab50f51abf64892ed3789d42e70cb156fb"));
}

TEST(Format, BrokenRulesAreRefused) {
  const auto refused = [](Codec codec, const std::string& encoded) {
    return decode_everywhere({codec, from_hex(encoded)}).empty();
  };
  EXPECT_TRUE(refused(Codec::kZero, "00"));
  EXPECT_TRUE(refused(Codec::kSparse, "01"));
  EXPECT_TRUE(refused(Codec::kZstd, kFrame + kFrame));
  EXPECT_TRUE(refused(Codec::kTiered, "0000 00 00  01")) << "no elements";
  EXPECT_TRUE(refused(Codec::kTiered, "0120 01 00  01 01")) << "more than a page";
  EXPECT_TRUE(refused(Codec::kTiered, "0100 05 00  01 01 01 01")) << "unknown shape";
  EXPECT_TRUE(refused(Codec::kTiered, "0100 00 04  01")) << "method of an absent plane";
  EXPECT_TRUE(refused(Codec::kTiered, "0400 00 03  0a00" + kFrame)) << "zstd";
  EXPECT_TRUE(refused(Codec::kEntropy, "0500 00 03  0a00" + kFrame)) << "short frame";
  EXPECT_TRUE(refused(Codec::kTiered, "0200 00 02  00 01 010203 0100 0303 09")) << "escape count";
  EXPECT_TRUE(refused(Codec::kDeltaSplit, "0100 00 00 0000  01")) << "not 16 bits";
}

TEST(Format, FailuresNameTheCodec) {
  Decoder decoder;
  std::array<std::byte, kPageSize> out;
  EXPECT_THAT(decoder.decode({Codec::kTiered, {}}, out), FailsWith(EIO, "not a valid tiered page"));
  EXPECT_THAT(decoder.decode({static_cast<Codec>(200), {}}, out),
              FailsWith(EIO, "unknown codec 200"));
}

}  // namespace
}  // namespace memx::test
