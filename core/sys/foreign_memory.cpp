#include "core/sys/foreign_memory.h"

#include <sys/mman.h>

namespace memx::sys {

Status unmap_foreign(void* address, size_t length) {
  return ::munmap(address, length) == 0 ? Status() : system_failure(errno, "cannot unmap");
}

}  // namespace memx::sys
