#include "capsule/source/contents.h"

#include <algorithm>

namespace memx {

Contents Contents::of(const sys::File& file, uint64_t size) {
  return {file.path(), size,
          [&file](uint64_t offset, MutableBytes out) { return file.read_unaligned(offset, out); }};
}

std::string_view Cursor::take_some() {
  if (sgetc() == traits_type::eof()) return {};
  const std::string_view some(gptr(), egptr());
  setg(eback(), egptr(), egptr());
  return some;
}

void Cursor::skip(uint64_t size) {
  const uint64_t buffered = std::min<uint64_t>(size, egptr() - gptr());
  gbump(static_cast<int>(buffered));
  next_ += size - buffered;
}

Cursor::int_type Cursor::underflow() {
  if (next_ == end_ || !status_.ok()) return traits_type::eof();
  buffer_.resize(std::min(end_ - next_, 128 * kKiB));
  setg(nullptr, nullptr, nullptr);
  status_ = contents_.read(next_, as_writable_bytes(std::span(buffer_)));
  if (!status_.ok()) return traits_type::eof();
  next_ += buffer_.size();
  setg(buffer_.data(), buffer_.data(), buffer_.data() + buffer_.size());
  return traits_type::to_int_type(buffer_.front());
}

Status truncated(uint64_t expected, uint64_t found) {
  return fail(EIO, "truncated: expected at least {} bytes, found {}; download it again", expected,
              found);
}

Status over_limit(std::string_view things, uint64_t limit) {
  return fail(EINVAL,
              "has more than {} {}, which is the limit; it is probably damaged, so download it "
              "again",
              limit, things);
}

}  // namespace memx
