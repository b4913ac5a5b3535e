// What the user may choose, from the environment or by name.
#pragma once

#include "core/log.h"
#include "core/status.h"

namespace memx {

/// "512MiB", "8G", "1.5 gb", "4096", or "50%" of `whole`, in any case. K, Ki and KiB are 1024 bytes
/// and KB is 1000; likewise M, G and T. Rounds down. EINVAL shows these forms.
Result<uint64_t> parse_size(std::string_view text, uint64_t whole);

/// A plain value.
struct Settings {
  enum class Faults { kAuto, kUserfault, kMove, kCopy, kSignal, kSignalCopy };
  enum class Io { kAuto, kUring, kPread };

  /// None: follow the memory that is available.
  std::optional<uint64_t> budget;
  /// Empty: find a folder on a disk.
  std::string spill_dir;
  Faults faults = Faults::kAuto;
  Io io = Io::kAuto;
  /// 0: by the number of cores.
  unsigned threads = 0;
  LogLevel log = LogLevel::kWarning;
  /// Whether the C library's calls are wrapped.
  bool guard = true;
  /// Whether models' pages are shared with the user's other processes.
  bool share = true;

  /// Sets the field called `name`; an empty value or "auto" gives the default. A percentage is of
  /// MemoryFacts::limit. A failure changes nothing and lists what is accepted.
  Status set(std::string_view name, std::string_view value);

  /// Each field from MEMX_ and its name in capitals.
  static Result<Settings> from_environment();
};

}  // namespace memx
