/* Takes the place of write(), as profilers do, and looks for the real one only at its first call.
 */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): the C library names it. */
#include <dlfcn.h>
#include <sys/types.h>

static ssize_t total;

ssize_t write(int fd, const void* data, size_t size) {
  static ssize_t (*next)(int, const void*, size_t);
  if (fd == -1) return total;
  if (!next) *(void**)&next = dlsym(RTLD_NEXT, "write");
  const ssize_t count = next(fd, data, size);
  total += count;
  return count;
}
