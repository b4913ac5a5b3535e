// The baseline for a model that does not fit: stream the raw file from the disk on every pass.
#pragma once

#include "core/io/io_engine.h"
#include "core/sys/memory.h"

namespace memx::bench {

/// Reads a file with O_DIRECT, 2 MiB at a time with 8 reads in flight, into huge pages. It never
/// looks at the bytes, which favours the baseline. Not thread-safe.
class DirectReader {
 public:
  static constexpr size_t kReadSize = 2 * kMiB;
  static constexpr size_t kDepth = 8;

  /// Makes the buffers resident, so that no pass pays for that.
  static Result<DirectReader> open(const std::string& path);

  /// Reads the whole file once.
  Status pass();

  uint64_t size() const { return size_; }
  /// False where the file system lacks O_DIRECT and the reads are buffered.
  bool direct() const { return file_.direct(); }

 private:
  DirectReader(sys::File file, uint64_t size, sys::Mapping buffers,
               std::unique_ptr<IoEngine> engine);

  sys::File file_;
  uint64_t size_;
  sys::Mapping buffers_;
  std::unique_ptr<IoEngine> engine_;
};

}  // namespace memx::bench
