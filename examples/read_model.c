/* Reads every tensor of a model through plain pointers, in as little memory as you allow.
 *
 *   cc read_model.c -o read_model $(pkg-config --cflags --libs memx)
 *   ./read_model model.safetensors 64MiB
 */
#include <inttypes.h>
#include <memx.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int error) {
  if (error == 0) return;
  fprintf(stderr, "read_model: %s\n", memx_last_error());
  exit(1);
}

static void print_tensor(const memx_tensor_info_t* tensor) {
  const unsigned char* bytes = tensor->data;
  uint64_t sum = 0;
  for (size_t i = 0; i < tensor->size; ++i) sum += bytes[i];

  printf("%s %s [", tensor->name, tensor->dtype);
  for (size_t axis = 0; axis < tensor->rank; ++axis) {
    printf("%s%" PRIu64, axis == 0 ? "" : ", ", tensor->shape[axis]);
  }
  printf("] sum of bytes %" PRIu64 "\n", sum);
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    fputs("usage: read_model FILE [BUDGET]\n", stderr);
    return 2;
  }
  if (argc == 3) check(memx_set("budget", argv[2]));

  memx_model_t* model = NULL;
  check(memx_model_open(argv[1], 0, &model));
  for (size_t i = 0; i < memx_model_tensor_count(model); ++i) {
    memx_tensor_info_t tensor = {.struct_size = sizeof tensor};
    check(memx_model_tensor_at(model, i, &tensor));
    print_tensor(&tensor);
  }

  memx_counters_t counters = {.struct_size = sizeof counters};
  check(memx_get_counters(&counters));
  printf("read %" PRIu64 " bytes in at most %" PRIu64 " bytes of memory\n", counters.managed_bytes,
         counters.peak_used_bytes);
  memx_model_close(model);
  return 0;
}
