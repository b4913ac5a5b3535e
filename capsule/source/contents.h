// A file's bytes, whether it lies on disk or inside a capsule.
#pragma once

#include <functional>
#include <streambuf>
#include <vector>

#include "core/sys/file.h"

namespace memx {

/// Thread-safe.
struct Contents {
  /// `file` outlives the result.
  static Contents of(const sys::File& file, uint64_t size);

  /// What messages call it.
  std::string name;
  uint64_t size = 0;
  /// Fills the buffer from that offset. The range lies within `size`. Failures name the file.
  std::function<Status(uint64_t, MutableBytes)> read;
};

/// Reads part of some contents from front to back, a little at a time. A failed read looks like the
/// end, so callers look at status() before they believe that. Not thread-safe.
class Cursor final : public std::streambuf {
 public:
  Cursor(const Contents& contents, uint64_t begin, uint64_t end)
      : contents_(contents), next_(begin), end_(end) {}

  uint64_t position() const { return next_ - (egptr() - gptr()); }
  const Status& status() const { return status_; }

  /// Takes some bytes, which are valid until the next call. Empty at the end.
  std::string_view take_some();
  /// That many bytes are left.
  void skip(uint64_t size);

 private:
  int_type underflow() override;

  const Contents& contents_;
  /// Of the first byte that is not in the buffer yet.
  uint64_t next_;
  uint64_t end_;
  std::vector<char> buffer_;
  Status status_;
};

/// EIO, for a file that ends too early.
Status truncated(uint64_t expected, uint64_t found);

/// EINVAL, for a file that has more `things` than memx takes.
Status over_limit(std::string_view things, uint64_t limit);

}  // namespace memx
