// Asynchronous reads and writes, through io_uring or a few threads that call pread.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/status.h"
#include "core/sys/file.h"

namespace memx {

/// One read or write. For a direct file, offset and buffer are aligned to kDiskBlock.
struct Transfer {
  const sys::File* file = nullptr;
  uint64_t offset = 0;
  MutableBytes buffer;
  /// A read may meet the end of the file after this many bytes; sooner is EIO.
  size_t needed = 0;
};

/// Thread-safe. Destruction waits for everything submitted. A forked child has none of the engine's
/// threads: it must abandon() the engine and create its own.
///
/// What is read from a buffered file is dropped from the page cache.
class IoEngine {
 public:
  enum class Kind { kAuto, kUring, kPread };
  enum class Direction { kRead, kWrite };
  using Completion = std::function<void(Status)>;

  /// kAuto takes io_uring if a real read through it works, and pread otherwise.
  static Result<std::unique_ptr<IoEngine>> create(Kind kind);
  virtual ~IoEngine() = default;

  virtual Kind kind() const = 0;

  /// Starts the transfers together and returns without waiting or calling `done`. When all have
  /// ended, `done` runs once on an engine thread, with no engine lock held, and gets the first
  /// failure. It must be brief. Files and buffers must live until then.
  virtual void submit(Direction direction, std::vector<Transfer> transfers, Completion done) = 0;

  /// In a forked child: closes its descriptors. It may then be neither used nor destroyed.
  virtual void abandon() {}

  /// Submits and waits. Not for use inside a completion.
  Status run(Direction direction, std::vector<Transfer> transfers);
};

}  // namespace memx
