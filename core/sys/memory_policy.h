// The system calls for NUMA policies, which glibc does not wrap. They return -1 and set errno.
#pragma once

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace memx::sys {

inline long get_mempolicy(int* mode, unsigned long* nodes, unsigned long bit_count, void* address,
                          unsigned long flags) {
  return ::syscall(SYS_get_mempolicy, mode, nodes, bit_count, address, flags);
}

inline long mbind(void* start, unsigned long size, unsigned long mode, const unsigned long* nodes,
                  unsigned long bit_count) {
  return ::syscall(SYS_mbind, start, size, mode, nodes, bit_count, 0UL);
}

}  // namespace memx::sys
