/* Reads pages from all over the capsule in argv[1], in a process of its own, and fails if that took
 * a second thread or 8 MiB of memory. */
#include <stdio.h>

#include "memx.h"
#include "memx_runtime.h"

int main(int argc, char** argv) {
  static char page[16384];
  memx_runtime_capsule_stats_t stats;
  int failed = argc != 2 || memx_runtime_capsule_attach(argv[1]) != 0 ||
               memx_runtime_capsule_stats(&stats) != 0;
  for (uint64_t rank = 0; !failed && rank < stats.ent_count; rank += 64) {
    failed = memx_runtime_capsule_materialize_rank(rank, page, sizeof page) != 0;
  }
  FILE* status = failed ? NULL : fopen("/proc/self/status", "r");
  if (status == NULL) {
    fprintf(stderr, "cannot read the capsule: %s\n", memx_last_error());
    return 1;
  }

  long peak_kib = -1;
  long threads = -1;
  for (char line[256]; fgets(line, sizeof line, status) != NULL;) {
    /* NOLINTBEGIN(bugprone-unchecked-string-to-number-conversion): -1 stays if they fail. */
    sscanf(line, "VmHWM: %ld", &peak_kib);
    sscanf(line, "Threads: %ld", &threads);
    /* NOLINTEND(bugprone-unchecked-string-to-number-conversion) */
  }
  fclose(status);
  printf("peak RSS %ld KiB, %ld thread\n", peak_kib, threads);
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  puts("not judged: the sanitizer has memory and threads of its own");
  return 0;
#else
  return peak_kib > 0 && peak_kib < 8192 && threads == 1 ? 0 : 1;
#endif
}
