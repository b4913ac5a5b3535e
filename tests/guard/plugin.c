/* A library that is loaded after memx has started, and uses managed memory at once. */
#include <stdlib.h>
#include <unistd.h>

long written_by_constructor;

__attribute__((constructor)) static void write_at_load(void) {
  const unsigned long address = strtoul(getenv("PLUGIN_ADDRESS"), NULL, 10);
  const int fd = (int)strtol(getenv("PLUGIN_FD"), NULL, 10);
  written_by_constructor = write(fd, (const void*)address, 100000);
}
