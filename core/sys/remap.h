// Changing what addresses show, without userfaultfd. No call leaves a gap in the addresses, which
// another thread's mmap could take.
#pragma once

#include <functional>
#include <optional>

#include "core/status.h"
#include "core/sys/descriptor.h"
#include "core/sys/memory.h"

namespace memx::sys {

enum class Protection { kNone, kRead, kReadWrite };

// These three wait out a lack of memory or mappings for some seconds, and then end the process.

void protect(MutableBytes range, Protection protection);
/// Frees the pages and leaves a new, inaccessible mapping, which merges with others of its kind.
void map_afresh(MutableBytes range);
/// Shows a copy of `from` at `to`, all at once. It is a mapping of its own.
void publish_copy(std::byte* to, Bytes from, Protection protection);

/// Whether transplant() works: from Linux 5.7, and not under gVisor.
bool can_transplant();
/// Replaces `to` with the pages and protection of `from`, which lies in one mapping and is left
/// empty. After a failure `from` is as it was, and `to` has no pages or is as it was.
bool transplant(std::byte* to, MutableBytes from);
/// Puts a whole mapping in the place of what is at `to`, in one step.
bool move_mapping(std::byte* to, Mapping from);
/// Replaces a frame that nothing writes by a writable copy, in one step. Returns whether that is
/// the page of `slot`, which may be null.
bool replace_by_copy(MutableBytes frame, std::byte* slot);

/// Writes to inaccessible addresses, as a debugger does. Pages that are filled in place and then
/// opened join their neighbours' mapping. Thread-safe; not for a forked child.
class BackDoor {
 public:
  /// One whose writes all fail, if the kernel does not allow them.
  static BackDoor open();
  bool write(std::byte* to, Bytes from) const;

 private:
  Descriptor memory_;
};

/// vm.max_map_count, or its default if that cannot be read.
uint64_t mapping_limit();
/// Shows the start of each mapping of the process. False if they cannot be listed.
bool for_each_mapping(const std::function<void(const std::byte*)>& visit);

}  // namespace memx::sys
