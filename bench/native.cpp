// The timed loops of bench/python/peers.py, which loads this library with ctypes.
#include <algorithm>
#include <vector>

#include "bench/support/direct_reader.h"
#include "bench/support/read_bytes.h"
#include "core/codec/codec.h"

using namespace memx;

namespace {

struct Range {
  const std::byte* data;
  size_t size;
};

using Pages = std::vector<EncodedPage>;

Element element_of(std::string_view dtype) {
  if (dtype == "BF16") return Element::kBf16;
  return dtype == "F16" ? Element::kFp16 : Element::kFp32;
}

bool succeeded(const Status& status) {
  if (!status.ok()) fmt::print(stderr, "{}\n", status.message());
  return status.ok();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

uint64_t bench_scan(const Range* ranges, size_t count) {
  uint64_t sum = 0;
  for (const Range& range : std::span(ranges, count)) {
    sum += bench::read_every_byte({range.data, range.size});
  }
  return sum;
}

/// Null if it fails. The reader lasts as long as the process.
bench::DirectReader* bench_direct_open(const char* path) {
  Result<bench::DirectReader> reader = bench::DirectReader::open(path);
  return succeeded(reader.status()) ? new bench::DirectReader(*std::move(reader)) : nullptr;
}

bool bench_direct_pass(bench::DirectReader* reader) { return succeeded(reader->pass()); }

/// Encodes page after page into `store`, which has room for `size` bytes.
Pages* bench_encode(const std::byte* plain, size_t size, const char* dtype, std::byte* store) {
  const Hint hint{element_of(dtype), Role::kWeight};
  Encoder encoder;
  auto* pages = new Pages;
  for (size_t at = 0; at < size; at += kPageSize) {
    const EncodedPage page = encoder.encode({plain + at, std::min(kPageSize, size - at)}, hint);
    pages->push_back({page.codec, {store, page.bytes.size()}});
    store = std::copy(page.bytes.begin(), page.bytes.end(), store);
  }
  return pages;
}

/// `out` has room for whole pages.
bool bench_decode(const Pages* pages, std::byte* out) {
  Decoder decoder;
  for (const EncodedPage& page : *pages) {
    if (!succeeded(decoder.decode(page, PageOut(out, kPageSize), Decoder::Stores::kStreaming))) {
      return false;
    }
    out += kPageSize;
  }
  Decoder::finish_streaming();
  return true;
}

void bench_free(Pages* pages) { delete pages; }
}
#pragma GCC visibility pop
