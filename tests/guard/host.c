/* A program that is not position-independent and keeps a pointer to write(), as CPython and SQLite
 * do. It is run with preload.c, and exits with 0 if that has seen all that it wrote. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): the C library names it. */
#include <memx_runtime.h>
#include <sys/mman.h>
#include <unistd.h>

static ssize_t (*volatile saved_write)(int, const void*, size_t) = write;

int main(void) {
  const ssize_t size = 1 << 20;
  const char* managed = memx_runtime_malloc(2 * size);
  const int file = memfd_create("host", 0);
  const ssize_t before = write(-1, "", 0);
  if (saved_write(file, managed, size) != size) return 1;
  if (write(file, managed + size, size) != size) return 2;
  return write(-1, "", 0) - before >= 2 * size ? 0 : 3;
}
