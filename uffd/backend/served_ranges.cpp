#include "uffd/backend/served_ranges.h"

#include <atomic>
#include <mutex>

namespace memx::served_ranges {
namespace {

/// Reused but never freed, since a signal handler may be looking at it.
struct Entry {
  /// Odd while the range is served. The rest changes only while it is even.
  std::atomic<uint64_t> version = 0;
  std::atomic<const std::byte*> begin = nullptr, end = nullptr;
  std::atomic<Mailbox*> mailbox = nullptr;
  Entry* next = nullptr;
};

constinit std::mutex changing;
constinit std::atomic<Entry*> first = nullptr;

}  // namespace

void add(Bytes range, Mailbox& mailbox) {
  const std::lock_guard lock(changing);
  Entry* entry = first;
  while (entry != nullptr && entry->version % 2 == 1) entry = entry->next;
  if (entry == nullptr) first = entry = new Entry{.next = first};
  entry->begin = range.data();
  entry->end = range.data() + range.size();
  entry->mailbox = &mailbox;
  ++entry->version;
}

void remove(Bytes range) {
  const std::lock_guard lock(changing);
  for (Entry* entry = first; entry != nullptr; entry = entry->next) {
    if (entry->version % 2 == 1 && entry->begin == range.data()) ++entry->version;
  }
}

Mailbox* find(const std::byte* address) {
  for (const Entry* entry = first; entry != nullptr; entry = entry->next) {
    const uint64_t version = entry->version;
    if (version % 2 == 0 || address < entry->begin || address >= entry->end) continue;
    Mailbox* mailbox = entry->mailbox;
    if (entry->version == version) return mailbox;
  }
  return nullptr;
}

}  // namespace memx::served_ranges
