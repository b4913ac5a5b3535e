// What the processes under `memx-run --report` tell it. They write it as they go, since a signal
// may end them at any moment.
#pragma once

#include <atomic>

#include "core/watch/figures.h"

namespace memx::run {

/// The path in /proc of the launcher's file in memory, which holds one Report and has that name.
inline constexpr const char* kReportVariable = "MEMX_RUN_REPORT";
/// A change to Report needs a new number here.
inline constexpr const char* kReportName = "memx-run-report-1";

/// Starts as zeros. An entry is written only by the process that has taken it.
struct Report {
  /// A mapped file, in one process.
  struct File {
    watch::Text<256> name;
    uint64_t size;
    uint64_t mappings;
    uint64_t mapped_bytes;
  };

  struct Process {
    uint64_t pid;
    watch::Text<16> name;
    watch::Text<16> fault_backend;
    /// The largest that was seen, since it follows the available memory.
    uint64_t budget_bytes;
    uint64_t peak_used_bytes;
    /// By the kernel's count; 0 if that cannot be read.
    uint64_t peak_resident_bytes;
    uint64_t disk_read_bytes;
    uint64_t faults;
    uint64_t waiting_nanoseconds;
    /// The figures are from its exit, and not from the latest update before.
    bool is_final;
  };

  template <class Entry, size_t kRoom>
  struct Table {
    /// Null if there is no room.
    Entry* take() {
      const uint64_t index = asked++;
      return index < kRoom ? &entries[index] : nullptr;
    }
    std::span<const Entry> taken() const {
      return std::span(entries).first(std::min<uint64_t>(asked, kRoom));
    }

    std::atomic<uint64_t> asked;
    std::array<Entry, kRoom> entries;
  };

  Table<File, 4096> files;
  Table<Process, 1024> processes;
};

}  // namespace memx::run
