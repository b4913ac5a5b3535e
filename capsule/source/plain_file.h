// An open file without checksums, of which the process must see only one version.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "capsule/source/seen_blocks.h"
#include "capsule/source/source.h"

namespace memx {

/// A file's times show that it may have changed, but `touch` moves them too. So this records what
/// is read, and takes new times only if nothing is writing and the file still has all of that.
/// Thread-safe.
class PlainFile {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// Opens it for direct I/O, and records its header and a few samples of the rest. `records_size`
  /// outlives it, and is raised by the memory that the records take.
  static Result<std::unique_ptr<PlainFile>> open(const SourceFile& source, uint64_t header_size,
                                                 std::atomic<size_t>& records_size);

  const sys::File& file() const { return file_; }

  /// For after a read of whole blocks from file(), which began no earlier than `begun`. EIO if they
  /// may be of another version than earlier ones. Costs a system call; once the file's times have
  /// changed, it waits for writers and reads all that was read before.
  Status check_read(uint64_t offset, Bytes blocks, Time begun);
  /// Reads and checks any range within the file.
  Status read(uint64_t offset, MutableBytes out);
  /// EIO unless the file still has all that was read.
  Status check();
  /// How often it has taken new times after comparing.
  uint64_t acceptances() const { return acceptances_; }

  /// These two name the version that was opened.
  const sys::FileStamp& first_stamp() const { return first_stamp_; }
  uint64_t first_samples() const { return first_samples_; }
  std::vector<SeenBlocks::Record> records_of(uint64_t place);
  /// Takes another process's record of that version. False if the file may be another by now.
  bool accept(const SeenBlocks::Record& record);

 private:
  PlainFile(sys::File file, sys::FileStamp stamp, std::atomic<size_t>& records_size)
      : file_(std::move(file)),
        size_(stamp.size),
        first_stamp_(stamp),
        records_size_(records_size),
        accepted_(stamp) {}

  Status changed() const;

  // These need `mutex_`.
  void record(std::span<const SeenBlocks::Block> blocks);
  Status follow_stamp();
  Result<sys::FileStamp> wait_for_writers();
  Status compare_with_file(uint64_t offset, Bytes bytes) const;

  const sys::File file_;
  /// Where it was at first, whatever happens to the working folder and to links.
  std::string real_path_;
  const uint64_t size_;
  const sys::FileStamp first_stamp_;
  uint64_t first_samples_ = 0;
  std::atomic<size_t>& records_size_;
  std::atomic<uint64_t> acceptances_ = 0;

  /// Guards all below. While the file has the stamp `accepted_`, it has all that is in `seen_`.
  std::mutex mutex_;
  SeenBlocks seen_;
  sys::FileStamp accepted_;
  /// A read that began earlier may have met a writer.
  Time accepted_since_;
  std::optional<sys::FileStamp> refused_;
  /// Each read would otherwise wait anew for the same writer.
  std::optional<Time> waiting_until_;
};

}  // namespace memx
