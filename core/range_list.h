// Ranges of addresses with their owners, for signal handlers and hot paths to look up.
#pragma once

#include <atomic>
#include <mutex>

#include "core/units.h"

namespace memx {

/// Thread-safe. Looking takes no lock and is async-signal-safe. Lives as long as the process.
template <class Owner>
class RangeList {
 public:
  void add(Bytes range, Owner& owner) {
    const std::lock_guard lock(changing_);
    Entry* entry = first_;
    while (entry != nullptr && entry->version % 2 == 1) entry = entry->next;
    if (entry == nullptr) first_ = entry = new Entry{.next = first_};
    entry->begin = reinterpret_cast<uintptr_t>(range.data());
    entry->end = entry->begin + range.size();
    entry->owner = &owner;
    lowest_ = std::min<uintptr_t>(lowest_, entry->begin);
    highest_ = std::max<uintptr_t>(highest_, entry->end);
    ++entry->version;
  }

  void remove(Bytes range) {
    const std::lock_guard lock(changing_);
    for (Entry* entry = first_; entry != nullptr; entry = entry->next) {
      if (entry->version % 2 == 1 && entry->begin == reinterpret_cast<uintptr_t>(range.data())) {
        ++entry->version;
      }
    }
  }

  /// The owner of any of the `size` bytes from `address`, or null.
  Owner* find(const void* address, size_t size = 1) const {
    const auto begin = reinterpret_cast<uintptr_t>(address);
    const uintptr_t end = begin + size;
    if (begin >= highest_ || end <= lowest_) return nullptr;
    for (const Entry* entry = first_; entry != nullptr; entry = entry->next) {
      const uint64_t version = entry->version;
      if (version % 2 == 0 || end <= entry->begin || begin >= entry->end) continue;
      Owner* owner = entry->owner;
      if (entry->version == version) return owner;
    }
    return nullptr;
  }

 private:
  /// Reused but never freed, since a signal handler may be looking at it.
  struct Entry {
    /// Odd while the range is listed. The rest changes only while it is even.
    std::atomic<uint64_t> version = 0;
    std::atomic<uintptr_t> begin = 0, end = 0;
    std::atomic<Owner*> owner = nullptr;
    Entry* next = nullptr;
  };

  /// Around all that was ever listed.
  std::atomic<uintptr_t> lowest_ = UINTPTR_MAX, highest_ = 0;
  std::atomic<Entry*> first_ = nullptr;
  std::mutex changing_;
};

}  // namespace memx
