/* Decodes through the feed-forward layers of a BF16 model such as Llama or SmolLM2, with
 * memx_model_multiply on threads of its own. Attention is left out, to keep it short. It then does
 * the same from plain memory, checks that the results are equal, and prints both speeds.
 *
 *   decode_layers MODEL [THREADS] */
#define _DEFAULT_SOURCE /* NOLINT(bugprone-reserved-identifier): the C library names it. */
#include <math.h>
#include <memx.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { GATE, UP, DOWN, MATRICES };
enum { MOST_LAYERS = 256, MOST_THREADS = 256, STEPS = 9, HUGE_PAGE = 2 << 20 };

typedef uint16_t bf16_t;

typedef struct {
  const void* matrices[MATRICES];
} layer_t;

/* What the threads share. */
typedef struct {
  const memx_model_t* model; /* null if the layers are in plain memory */
  layer_t layers[MOST_LAYERS];
  size_t layer_count, width, inner_width, threads;
  bf16_t *state, *gate, *up, *change;
  atomic_size_t arrivals;
  double seconds[STEPS];
} network_t;

typedef struct {
  network_t* network;
  size_t index;
} worker_t;

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "decode_layers: %s. %s\n", what, memx_last_error());
  exit(1);
}

static void* allocate(size_t size) {
  size = (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
  void* memory = aligned_alloc(HUGE_PAGE, size);
  require(memory != NULL, "cannot allocate memory");
  madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

typedef union {
  uint32_t bits;
  float value;
} word_t;

static float widen(bf16_t value) { return (word_t){.bits = (uint32_t)value << 16}.value; }
static bf16_t narrow(float value) { return (bf16_t)((word_t){.value = value}.bits >> 16); }

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* A product takes microseconds, which is too short to sleep for. */
static void wait_for_all(network_t* network) {
  const size_t all = (network->arrivals++ / network->threads + 1) * network->threads;
  while (network->arrivals < all) sched_yield();
}

static size_t first_row(const worker_t* worker, size_t later, size_t rows) {
  return rows * (worker->index + later) / worker->network->threads;
}

/* Every thread describes the whole product, and asks for its own rows. */
static void multiply(const worker_t* worker, const void* matrix, size_t rows, size_t columns,
                     const bf16_t* vector, bf16_t* out) {
  const memx_product_t product = {.struct_size = sizeof product,
                                  .matrix = matrix,
                                  .rows = rows,
                                  .columns = columns,
                                  .vectors = vector,
                                  .vector_count = 1,
                                  .out = out};
  const memx_model_t* model = worker->network->model;
  const size_t first = first_row(worker, 0, rows), count = first_row(worker, 1, rows) - first;
  const int error = model != NULL ? memx_model_multiply(model, &product, first, count)
                                  : memx_multiply(&product, first, count);
  require(error == 0, "cannot multiply");
}

static void add_and_normalize(bf16_t* state, const bf16_t* change, size_t width) {
  float squares = 1e-6F;
  for (size_t i = 0; i < width; ++i) {
    state[i] = narrow(widen(state[i]) + widen(change[i]));
    squares += widen(state[i]) * widen(state[i]);
  }
  const float scale = sqrtf((float)width / squares);
  for (size_t i = 0; i < width; ++i) state[i] = narrow(widen(state[i]) * scale);
}

static void run_layer(const worker_t* worker, const layer_t* layer) {
  network_t* net = worker->network;
  const size_t inner = net->inner_width;
  multiply(worker, layer->matrices[GATE], inner, net->width, net->state, net->gate);
  multiply(worker, layer->matrices[UP], inner, net->width, net->state, net->up);
  for (size_t i = first_row(worker, 0, inner), end = first_row(worker, 1, inner); i < end; ++i) {
    const float gate = widen(net->gate[i]);
    net->up[i] = narrow(widen(net->up[i]) * gate / (1 + expf(-gate)));
  }
  wait_for_all(net);
  multiply(worker, layer->matrices[DOWN], net->width, inner, net->up, net->change);
  wait_for_all(net);
  if (worker->index == 0) add_and_normalize(net->state, net->change, net->width);
  wait_for_all(net);
}

static void* work(void* argument) {
  const worker_t* worker = argument;
  network_t* network = worker->network;
  for (int step = 0; step < STEPS; ++step) {
    const double start = now();
    for (size_t i = 0; i < network->layer_count; ++i) run_layer(worker, &network->layers[i]);
    if (worker->index == 0) network->seconds[step] = now() - start;
  }
  return NULL;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

/* Leaves the result in `state`, and returns the median of the steps a second. */
static double decode(network_t* network, bf16_t* state) {
  network->state = state;
  for (size_t i = 0; i < network->width; ++i) state[i] = narrow(sinf((float)i));
  pthread_t threads[MOST_THREADS];
  worker_t workers[MOST_THREADS];
  for (size_t i = 0; i < network->threads; ++i) {
    workers[i] = (worker_t){network, i};
    require(pthread_create(&threads[i], NULL, work, &workers[i]) == 0, "cannot start a thread");
  }
  for (size_t i = 0; i < network->threads; ++i) pthread_join(threads[i], NULL);
  qsort(network->seconds, STEPS, sizeof *network->seconds, ascending);
  return 1 / network->seconds[STEPS / 2];
}

/* Returns 0 if the model has no more layers. */
static int add_layer(network_t* network) {
  static const char* const kinds[MATRICES] = {"gate", "up", "down"};
  for (int kind = 0; kind < MATRICES; ++kind) {
    char name[64];
    snprintf(name, sizeof name, "model.layers.%zu.mlp.%s_proj.weight", network->layer_count,
             kinds[kind]);
    memx_tensor_info_t info = {.struct_size = sizeof info};
    if (memx_model_find_tensor(network->model, name, &info) != 0) return 0;
    require(info.rank == 2 && info.size > 0, "a layer's weight is not a matrix");
    if (network->width == 0) network->inner_width = info.shape[0], network->width = info.shape[1];
    require(info.shape[kind == DOWN ? 0 : 1] == network->width &&
                info.shape[kind == DOWN ? 1 : 0] == network->inner_width,
            "the layers differ in shape");
    network->layers[network->layer_count].matrices[kind] = info.data;
  }
  return ++network->layer_count < MOST_LAYERS;
}

/* Returns the memory that the layers are then in. */
static void* move_to_plain_memory(network_t* network) {
  const size_t size = network->width * network->inner_width * sizeof(bf16_t);
  char* memory = allocate(network->layer_count * MATRICES * size);
  for (size_t i = 0; i < network->layer_count * MATRICES; ++i) {
    const void** matrix = &network->layers[i / MATRICES].matrices[i % MATRICES];
    require(memx_model_copy(network->model, *matrix, size, memory + i * size) == 0,
            "cannot copy a matrix");
    *matrix = memory + i * size;
  }
  network->model = NULL;
  return memory;
}

int main(int argc, char** argv) {
  static network_t network;
  network.threads = argc == 3 ? strtoul(argv[2], NULL, 10) : 1;
  if (argc < 2 || argc > 3 || network.threads < 1 || network.threads > MOST_THREADS) {
    fputs("usage: decode_layers MODEL [THREADS]\n", stderr);
    return 2;
  }
  memx_model_t* model = NULL;
  require(memx_model_open(argv[1], 0, &model) == 0, "cannot open the model");
  network.model = model;
  while (add_layer(&network)) continue;
  require(network.layer_count > 0, "the model has no layer");

  const size_t width = network.width;
  bf16_t* result = allocate((3 * width + 2 * network.inner_width) * sizeof *result);
  bf16_t* plain_result = result + width;
  network.change = plain_result + width;
  network.gate = network.change + width;
  network.up = network.gate + network.inner_width;

  const double speed = decode(&network, result);
  memx_counters_t counters = {.struct_size = sizeof counters};
  require(memx_get_counters(&counters) == 0, "cannot read the counters");
  void* plain = move_to_plain_memory(&network);
  const double plain_speed = decode(&network, plain_result);
  require(memcmp(result, plain_result, width * sizeof *result) == 0, "the results differ");

  const size_t size = network.layer_count * MATRICES * width * network.inner_width * sizeof(bf16_t);
  printf("%zu layers of %zu MiB in all give the same result in %zu MiB, with %zu faults\n",
         network.layer_count, size >> 20, (size_t)(counters.used_bytes >> 20),
         (size_t)counters.faults);
  printf("%.1f steps a second, and %.1f from plain memory: ratio %.2f\n", speed, plain_speed,
         speed / plain_speed);
  free(plain);
  free(result);
  memx_model_close(model);
  return 0;
}
