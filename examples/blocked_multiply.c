/* Multiplies a vector by a matrix that stays compressed. Each block of rows is decoded into a
 * buffer that fits the cache and is used at once, so there are no faults and no second core.
 * Prints the speed beside that of the same kernel on plain memory. */
#define _DEFAULT_SOURCE /* NOLINT(bugprone-reserved-identifier): the C library names it. */
#include <memx.h>
#include <memx_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum {
  COLUMNS = 4096,
  ROWS = 16384,
  ROW_BYTES = COLUMNS * sizeof(uint16_t),
  BLOCK_ROWS = 16,
  LANES = 32,
  ROUNDS = 9,
};

static const size_t matrix_bytes = (size_t)ROWS * ROW_BYTES;

/* A word holds two BF16 values, so the vector is kept as its even and its odd elements. */
typedef struct {
  float even[COLUMNS / 2];
  float odd[COLUMNS / 2];
} vector_t;

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "blocked_multiply: %s. %s\n", what, memx_last_error());
  exit(1);
}

static float as_float(uint32_t bits) {
  const union {
    uint32_t bits;
    float value;
  } both = {bits};
  return both.value;
}

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) /* TSan starts after the clone is chosen \
                                                          */
__attribute__((target_clones("avx2", "default")))
#endif
static void multiply(const uint32_t* rows, size_t count, const vector_t* x, float* y) {
  for (size_t row = 0; row < count; ++row, rows += COLUMNS / 2) {
    float sums[LANES] = {0};
    for (size_t at = 0; at < COLUMNS / 2; at += LANES) {
      for (size_t lane = 0; lane < LANES; ++lane) {
        const uint32_t pair = rows[at + lane];
        sums[lane] += as_float(pair << 16) * x->even[at + lane] +
                      as_float(pair & 0xFFFF0000) * x->odd[at + lane];
      }
    }
    y[row] = 0;
    for (size_t lane = 0; lane < LANES; ++lane) y[row] += sums[lane];
  }
}

static void multiply_compressed(memx_runtime_context_t* context, const void* matrix,
                                const vector_t* x, float* y) {
  static _Alignas(64) uint32_t block[BLOCK_ROWS * COLUMNS / 2];
  for (size_t row = 0; row < ROWS; row += BLOCK_ROWS) {
    require(memx_runtime_context_materialize_range(context, matrix, row * ROW_BYTES, sizeof block,
                                                   block, sizeof block, 0) == 0,
            "cannot read a block");
    multiply(block, BLOCK_ROWS, x, y + row);
  }
}

/* Stands in for trained weights: the sum of four random bytes is bell-shaped. */
static uint32_t random_bf16(uint64_t* state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  int sum = -510;
  for (int shift = 32; shift < 64; shift += 8) sum += (int)(*state >> shift & 0xFF);
  const union {
    float value;
    uint32_t bits;
  } weight = {(float)sum * 1.37e-4F};
  return weight.bits >> 16;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double median_speed(double* seconds) {
  qsort(seconds, ROUNDS, sizeof *seconds, ascending);
  return (double)matrix_bytes / seconds[ROUNDS / 2] / 1e9;
}

int main(void) {
  uint32_t* plain = aligned_alloc(2 << 20, matrix_bytes);
  require(plain != NULL, "cannot allocate plain memory");
  madvise(plain, matrix_bytes, MADV_HUGEPAGE);

  memx_runtime_context_t* context = NULL;
  require(memx_runtime_context_create("multiply", &context) == 0, "cannot create a context");
  const memx_runtime_tensor_desc_t desc = {.struct_size = sizeof desc,
                                           .role = MEMX_TENSOR_ROLE_WEIGHT,
                                           .dtype = MEMX_TENSOR_DTYPE_BF16,
                                           .layout = MEMX_TENSOR_LAYOUT_ROW_MAJOR,
                                           .rank = 2,
                                           .shape = {ROWS, COLUMNS}};
  uint32_t* matrix = memx_runtime_context_malloc_tensor(context, matrix_bytes, &desc);
  require(matrix != NULL, "cannot allocate the matrix");

  uint64_t state = 1;
  for (size_t i = 0; i < matrix_bytes / sizeof *plain; ++i) {
    const uint32_t even = random_bf16(&state);
    matrix[i] = plain[i] = random_bf16(&state) << 16 | even;
  }
  static vector_t x;
  for (size_t i = 0; i < COLUMNS / 2; ++i) {
    x.even[i] = as_float(random_bf16(&state) << 16);
    x.odd[i] = as_float(random_bf16(&state) << 16);
  }
  require(memx_runtime_context_seal_range(context, matrix, 0, matrix_bytes, NULL) == 0,
          "cannot compress the matrix");

  static float expected[ROWS], y[ROWS];
  double plain_seconds[ROUNDS], compressed_seconds[ROUNDS];
  for (int turn = 0; turn < ROUNDS; ++turn) {
    const double start = now();
    multiply(plain, ROWS, &x, expected);
    const double middle = now();
    multiply_compressed(context, matrix, &x, y);
    compressed_seconds[turn] = now() - middle;
    plain_seconds[turn] = middle - start;
    for (size_t row = 0; row < ROWS; ++row) require(y[row] == expected[row], "the products differ");
  }

  memx_runtime_allocation_info_t info;
  require(memx_runtime_get_allocation_info(matrix, &info) == 0, "cannot describe the matrix");
  require(info.compressed_pages > 0, "nothing stayed compressed");
  const double ours = median_speed(compressed_seconds), theirs = median_speed(plain_seconds);
  printf("%zu MiB of generated weights, kept in %zu MiB, give the same product\n",
         matrix_bytes >> 20, (size_t)info.compressed_bytes >> 20);
  printf("%.1f GB/s from blocks, %.1f GB/s from plain memory: ratio %.2f\n", ours, theirs,
         ours / theirs);

  free(plain);
  memx_runtime_context_free(context, matrix);
  require(memx_runtime_context_destroy(context) == 0, "cannot destroy the context");
  return 0;
}
