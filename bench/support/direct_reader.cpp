#include "bench/support/direct_reader.h"

#include <algorithm>
#include <array>
#include <future>

namespace memx::bench {

Result<DirectReader> DirectReader::open(const std::string& path) {
  MEMX_ASSIGN(sys::File file, sys::File::open(path, sys::File::Caching::kDirect));
  MEMX_ASSIGN(const uint64_t size, file.size());
  MEMX_ASSIGN(sys::Mapping buffers, sys::Mapping::create(kDepth * kReadSize, kFrameSize));
  sys::use_huge_pages(buffers.bytes(), true);
  std::ranges::fill(buffers.bytes(), std::byte{1});
  MEMX_ASSIGN(auto engine, IoEngine::create(IoEngine::Kind::kAuto));
  return DirectReader(std::move(file), size, std::move(buffers), std::move(engine));
}

DirectReader::DirectReader(sys::File file, uint64_t size, sys::Mapping buffers,
                           std::unique_ptr<IoEngine> engine)
    : file_(std::move(file)),
      size_(size),
      buffers_(std::move(buffers)),
      engine_(std::move(engine)) {}

Status DirectReader::pass() {
  std::array<std::future<Status>, kDepth> reads;
  Status outcome;
  const auto finish = [&outcome](std::future<Status>& read) {
    if (!read.valid()) return;
    if (const Status status = read.get(); outcome.ok()) outcome = status;
  };
  for (uint64_t offset = 0; offset < size_ && outcome.ok(); offset += kReadSize) {
    const size_t slot = offset / kReadSize % kDepth;
    finish(reads[slot]);
    const auto done = std::make_shared<std::promise<Status>>();
    reads[slot] = done->get_future();
    const Transfer read{.file = &file_,
                        .offset = offset,
                        .buffer = buffers_.bytes().subspan(slot * kReadSize, kReadSize),
                        .needed = std::min<uint64_t>(kReadSize, size_ - offset)};
    engine_->submit(IoEngine::Direction::kRead, {read},
                    [done](Status status) { done->set_value(std::move(status)); });
  }
  std::ranges::for_each(reads, finish);
  return outcome;
}

}  // namespace memx::bench
