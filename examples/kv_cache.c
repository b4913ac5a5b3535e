/* A KV cache with a sliding window, under a quota. The latest tokens stay resident; older ones are
 * compressed, and can still be read through the same pointer. */
#include <memx.h>
#include <memx_runtime.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  TOKEN_VALUES = 2048, /* keys and values of one token, in FP16 */
  TOKEN_BYTES = TOKEN_VALUES * sizeof(uint16_t),
  TOKENS = 8192,
  HOT_TOKENS = 256,
  STEP_TOKENS = 64,
};

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "kv_cache: %s. %s\n", what, memx_last_error());
  exit(1);
}

/* Stands in for a model: a sign, one of a few exponents, and a noisy mantissa. */
static uint16_t value_at(size_t index) {
  uint64_t noise = (index + 1) * 0x9e3779b97f4a7c15U;
  noise = (noise ^ noise >> 31) * 0xbf58476d1ce4e5b9U >> 40;
  return (uint16_t)(0x3400 + (noise >> 16) % 3 * 0x400 + (noise & 0x83ff));
}

int main(void) {
  const size_t cache_bytes = (size_t)TOKENS * TOKEN_BYTES;
  memx_runtime_context_t* session = NULL;
  require(memx_runtime_context_create("session", &session) == 0, "cannot create a context");
  require(memx_runtime_context_set_quota(session, cache_bytes) == 0, "cannot set the quota");

  const memx_runtime_tensor_desc_t desc = {.struct_size = sizeof desc,
                                           .role = MEMX_TENSOR_ROLE_KV_CACHE,
                                           .dtype = MEMX_TENSOR_DTYPE_FP16,
                                           .layout = MEMX_TENSOR_LAYOUT_ROW_MAJOR,
                                           .rank = 2,
                                           .shape = {TOKENS, TOKEN_VALUES}};
  uint16_t* cache = memx_runtime_context_malloc_tensor(session, cache_bytes, &desc);
  require(cache != NULL, "cannot allocate the cache");

  for (size_t end = STEP_TOKENS; end <= TOKENS; end += STEP_TOKENS) {
    const size_t first_hot = end > HOT_TOKENS ? end - HOT_TOKENS : 0;
    const memx_runtime_kv_cache_window_t window = {.struct_size = sizeof window,
                                                   .managed_length = first_hot * TOKEN_BYTES,
                                                   .hot_offset = first_hot * TOKEN_BYTES,
                                                   .hot_length = (end - first_hot) * TOKEN_BYTES};
    require(memx_runtime_context_update_kv_cache_window(session, cache, &window) == 0,
            "cannot move the window");
    for (size_t i = (end - STEP_TOKENS) * TOKEN_VALUES; i < end * TOKEN_VALUES; ++i) {
      cache[i] = value_at(i);
    }
  }

  /* What left the window is compressed once it has been idle. Sealing saves the wait. */
  const size_t cold_bytes = (size_t)(TOKENS - HOT_TOKENS) * TOKEN_BYTES;
  require(memx_runtime_context_seal_range(session, cache, 0, cold_bytes, NULL) == 0, "cannot seal");
  memx_runtime_allocation_info_t info;
  require(memx_runtime_get_allocation_info(cache, &info) == 0, "cannot describe the cache");
  require(info.compressed_pages > 0, "nothing was compressed");
  printf("%zu KiB of cache: %zu KiB hot, the rest stored in %zu KiB\n", cache_bytes / 1024,
         (cache_bytes - cold_bytes) / 1024, (size_t)info.compressed_bytes / 1024);

  require(memx_runtime_context_malloc(session, 1) == NULL, "the quota was not enforced");
  printf("one more byte is refused: %s\n", memx_last_error());

  for (size_t i = 0; i < (size_t)TOKENS * TOKEN_VALUES; ++i) {
    require(cache[i] == value_at(i), "a value has changed");
  }
  puts("every token reads back as it was written");

  memx_runtime_context_free(session, cache);
  require(memx_runtime_context_destroy(session) == 0, "cannot destroy the context");
  return 0;
}
