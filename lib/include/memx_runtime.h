/* Managed memory: ordinary pointers to memory that memx compresses when it is idle and spills to
 * disk when the budget is reached. It may be read and written at any time, by any thread, under any
 * flags, and only free, realloc and shutdown ever take its contents away.
 *
 *   memx_runtime_context_t* ctx;
 *   if (memx_runtime_context_create("cache", &ctx) != 0) return fail(memx_last_error());
 *   char* data = memx_runtime_context_malloc(ctx, 1 << 30);
 *   ...
 *   memx_runtime_context_free(ctx, data);
 *   memx_runtime_context_destroy(ctx);
 *
 * Unless a call says otherwise:
 *
 * - An int result is 0 or a positive errno. A pointer result is NULL on failure, with errno set.
 *   Either way memx_last_error(), in memx.h, then says what went wrong.
 * - A page is 16384 bytes, whatever the kernel's page size.
 * - `ptr` is exactly the start of a live allocation, and one of `ctx` if the call takes a context.
 *   Anything else is EINVAL, as is a context that is NULL or destroyed. A pointer is "foreign" if
 *   it lies outside the runtime's addresses, as all do while the runtime is down.
 * - `offset` and `length` are bytes from `ptr`, with any alignment, and stand for every page that
 *   they touch. A range that ends beyond the requested size is EINVAL; an empty one does nothing.
 * - A "tensor" is an allocation whose role is not UNKNOWN.
 * - A pointer that receives a count of pages, bytes or requests may be NULL.
 * - Calls are thread-safe, and their arguments may themselves lie in managed memory.
 * - A forked child has a copy of the runtime, with the bytes of that moment. memx.h has the
 * details.
 */
#ifndef MEMX_RUNTIME_H
#define MEMX_RUNTIME_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Start and stop ------------------------------------------------------------------------- */

/* Returns 0 or -1. Optional: creating a context or allocating starts the runtime too. Calls are not
 * counted, so one shutdown undoes any number. */
int memx_runtime_init(void);

/* Frees every allocation. Contexts, now empty, and the attached capsule remain. The next start
 * counts its statistics from zero. */
void memx_runtime_shutdown(void);

/* 1 while the runtime is up, else 0. */
int memx_runtime_is_active(void);

/* 1 if `ptr` points at any byte of a live allocation, else 0. */
int memx_runtime_owns_pointer(const void* ptr);

/* ---- Contexts ------------------------------------------------------------------------------- */

/* Owns allocations, under a quota. */
typedef struct memx_runtime_context memx_runtime_context_t;

/* Sizes are as requested, not rounded to pages, and the same whether compressed or not. */
typedef struct {
  uint64_t bytes_in_use;
  uint64_t peak_bytes_in_use;
  uint64_t allocations_live;
  uint64_t allocations_total;
  uint64_t quota_bytes;
  /* Allocations refused by the quota, and those refused for lack of addresses or of room. */
  uint64_t allocation_failures_quota;
  uint64_t pressure_events;
  /* Allocations made with a descriptor, and those of two roles. */
  uint64_t tensor_bytes_in_use;
  uint64_t tensor_allocations_live;
  uint64_t weight_bytes_in_use;
  uint64_t kv_cache_bytes_in_use;
  /* In pages that carry the flag. */
  uint64_t hot_bytes_in_use;
  uint64_t no_compress_bytes_in_use;
} memx_runtime_context_stats_t;

/* `name` may be NULL, and appears in error messages. ENOMEM if the runtime cannot start. */
int memx_runtime_context_create(const char* name, memx_runtime_context_t** out_ctx);

/* EBUSY, with nothing changed, while the context has allocations. */
int memx_runtime_context_destroy(memx_runtime_context_t* ctx);

/* Bounds bytes_in_use for later allocations; 0, the default, is no bound. These three calls also
 * work while the runtime is down. */
int memx_runtime_context_set_quota(memx_runtime_context_t* ctx, uint64_t bytes);
int memx_runtime_context_get_quota(const memx_runtime_context_t* ctx, uint64_t* out_bytes);
int memx_runtime_context_get_stats(const memx_runtime_context_t* ctx,
                                   memx_runtime_context_stats_t* out_stats);

/* ---- Allocation ----------------------------------------------------------------------------- */

/* Every allocation takes whole pages, starts at a page and reads as zeros. Size 0 counts as 1.
 * ENOMEM if the quota or the addresses run out, or if the budget does and memx cannot spill. What
 * is allocated without a context has no quota and belongs to none. */
void* memx_runtime_malloc(size_t size);
void* memx_runtime_context_malloc(memx_runtime_context_t* ctx, size_t size);
void* memx_runtime_calloc(size_t count, size_t size);
void* memx_runtime_context_calloc(memx_runtime_context_t* ctx, size_t count, size_t size);

/* Frees an allocation of any context, and hands a foreign pointer to the C library's free(). */
void memx_runtime_free(void* ptr);
/* Ignores all that is not an allocation of `ctx`. */
void memx_runtime_context_free(memx_runtime_context_t* ctx, void* ptr);

/* A NULL `ptr` allocates, and size 0 frees and returns NULL. Otherwise the result keeps the bytes
 * and page flags that fit, the context, the descriptor and the hot window; compressed pages stay
 * compressed. The quota has to cover only the new size. A failure leaves the old allocation as it
 * was. */
void* memx_runtime_realloc(void* ptr, size_t size);
void* memx_runtime_context_realloc(memx_runtime_context_t* ctx, void* ptr, size_t size);

/* `alignment` is any power of two from 8, else EINVAL. `size` is independent of it. */
int memx_runtime_posix_memalign(void** memptr, size_t alignment, size_t size);
int memx_runtime_context_posix_memalign(memx_runtime_context_t* ctx, void** memptr,
                                        size_t alignment, size_t size);
void* memx_runtime_aligned_alloc(size_t alignment, size_t size);
void* memx_runtime_context_aligned_alloc(memx_runtime_context_t* ctx, size_t alignment,
                                         size_t size);

/* Serves only private, anonymous, non-executable mappings with `addr` NULL and `fd` -1, always as
 * readable and writable. Returns MAP_FAILED with ENOMEM for any other, and EINVAL for length 0. */
void* memx_runtime_mmap(void* addr, size_t length, int prot, int flags, int fd, off_t offset);
void* memx_runtime_context_mmap(memx_runtime_context_t* ctx, void* addr, size_t length, int prot,
                                int flags, int fd, off_t offset);

/* Frees the whole allocation, whatever `length`; a foreign address goes to the system's munmap().
 * Returns 0, or -1 with errno set. */
int memx_runtime_munmap(void* addr, size_t length);
/* Takes only allocations of `ctx`, and returns 0 or a positive errno. */
int memx_runtime_context_munmap(memx_runtime_context_t* ctx, void* addr, size_t length);

/* ---- Tensors -------------------------------------------------------------------------------- */

typedef enum {
  MEMX_TENSOR_ROLE_UNKNOWN = 0,
  MEMX_TENSOR_ROLE_WEIGHT = 1,
  MEMX_TENSOR_ROLE_KV_CACHE = 2,
  MEMX_TENSOR_ROLE_ACTIVATION = 3,
  MEMX_TENSOR_ROLE_EMBEDDING = 4,
  MEMX_TENSOR_ROLE_TEMPORARY = 5
} memx_runtime_tensor_role_t;

typedef enum {
  MEMX_TENSOR_DTYPE_UNKNOWN = 0,
  MEMX_TENSOR_DTYPE_FP16 = 1,
  MEMX_TENSOR_DTYPE_BF16 = 2,
  MEMX_TENSOR_DTYPE_FP32 = 3,
  MEMX_TENSOR_DTYPE_INT8 = 4,
  MEMX_TENSOR_DTYPE_UINT8 = 5,
  MEMX_TENSOR_DTYPE_INT32 = 6
} memx_runtime_tensor_dtype_t;

typedef enum {
  MEMX_TENSOR_LAYOUT_UNKNOWN = 0,
  MEMX_TENSOR_LAYOUT_ROW_MAJOR = 1,
  MEMX_TENSOR_LAYOUT_COLUMN_MAJOR = 2,
  MEMX_TENSOR_LAYOUT_BLOCKED = 3,
  MEMX_TENSOR_LAYOUT_INTERLEAVED = 4
} memx_runtime_tensor_layout_t;

/* Each page has its own flags. HOT and NO_COMPRESS pin it: it is not compressed when idle, and is
 * the last to go at the budget. The others, and unknown bits, are kept and change nothing. */
#define MEMX_TENSOR_FLAG_READ_MOSTLY (1u << 0)
#define MEMX_TENSOR_FLAG_SEQUENTIAL (1u << 1)
#define MEMX_TENSOR_FLAG_HOT (1u << 2)
#define MEMX_TENSOR_FLAG_NO_COMPRESS (1u << 3)
#define MEMX_TENSOR_FLAG_COLD (1u << 4)

/* Role and dtype choose the codecs. The layout and all after `flags` are only kept for archives,
 * and need not agree with the allocation's size. */
typedef struct {
  uint32_t struct_size; /* 0, or at least 96 */
  uint32_t role;
  uint32_t dtype;
  uint32_t layout;
  uint32_t flags;
  uint32_t rank; /* at most 4 */
  uint64_t shape[4];
  uint64_t stride[4];
  uint32_t layer_index;
  uint32_t head_index;
  uint64_t reserved[4];
} memx_runtime_tensor_desc_t;

/* Adds READ_MOSTLY to a weight or an embedding that is not HOT. With none of HOT, NO_COMPRESS and
 * COLD given, adds SEQUENTIAL to a KV cache and HOT to an activation. */
void* memx_runtime_context_malloc_tensor(memx_runtime_context_t* ctx, size_t size,
                                         const memx_runtime_tensor_desc_t* desc);

/* Replaces the flags of a tensor's pages. Pages that this pins are resident on return. */
int memx_runtime_context_update_tensor_flags(memx_runtime_context_t* ctx, void* ptr,
                                             uint32_t flags);
int memx_runtime_context_update_tensor_flags_range(memx_runtime_context_t* ctx, void* ptr,
                                                   size_t offset, size_t length, uint32_t flags);

/* Restores compressed pages of any allocation ahead of their use: the first 8 before returning, the
 * rest perhaps later. Their flags stay. ENOENT for a foreign pointer. */
int memx_runtime_prefetch_range(const void* ptr, size_t offset, size_t length);
int memx_runtime_context_prefetch_range(memx_runtime_context_t* ctx, const void* ptr, size_t offset,
                                        size_t length);

/* Counts the prefetched or newly pinned pages of the range in prefetch_hits, once each. ENOENT for
 * a foreign pointer. */
int memx_runtime_mark_access_range(const void* ptr, size_t offset, size_t length);
int memx_runtime_context_mark_access_range(memx_runtime_context_t* ctx, const void* ptr,
                                           size_t offset, size_t length);

/* Three ranges, which may overlap or be empty. Managed pages become COLD and READ_MOSTLY. Hot pages
 * become HOT and NO_COMPRESS instead, and resident. The third range is prefetched. No other page
 * changes, so an earlier hot range stays pinned until a managed range covers it. */
typedef struct {
  uint32_t struct_size; /* 0, or at least 56 */
  uint32_t _reserved0;
  size_t managed_offset;
  size_t managed_length;
  size_t hot_offset;
  size_t hot_length;
  size_t prefetch_offset;
  size_t prefetch_length;
  uint64_t reserved[4];
} memx_runtime_kv_cache_window_t;

typedef struct {
  uint32_t struct_size; /* 0, or at least 56 */
  uint32_t _reserved0;
  size_t managed_offset;
  size_t managed_length;
  size_t hot_offset;
  size_t hot_length;
  size_t prefetch_offset;
  size_t prefetch_length;
  uint64_t reserved[4];
} memx_runtime_weight_window_t;

/* For role KV_CACHE, whose managed and hot pages are also SEQUENTIAL, and for role WEIGHT. If one
 * range is out of bounds, none is applied. */
int memx_runtime_context_update_kv_cache_window(memx_runtime_context_t* ctx, void* ptr,
                                                const memx_runtime_kv_cache_window_t* window);
int memx_runtime_context_update_weight_window(memx_runtime_context_t* ctx, void* ptr,
                                              const memx_runtime_weight_window_t* window);

/* ---- Compressing on request ----------------------------------------------------------------- */

/* Compresses pages of any allocation now, unless they are held or would hardly shrink. Pins give
 * way: HOT is cleared, and a NO_COMPRESS page becomes COLD and READ_MOSTLY. `out_pages` gets the
 * number of compressed pages in the range, old and new. */
int memx_runtime_context_force_compress_range(memx_runtime_context_t* ctx, void* ptr, size_t offset,
                                              size_t length, uint64_t* out_pages);

/* The same for a tensor, with every page made COLD and READ_MOSTLY. They can still be written. */
int memx_runtime_context_seal_range(memx_runtime_context_t* ctx, void* ptr, size_t offset,
                                    size_t length, uint64_t* out_pages);

/* Sets those flags, on any allocation, and compresses in the background. The allocation may be
 * freed meanwhile. ENOENT for a foreign pointer. */
int memx_runtime_context_seal_range_async(memx_runtime_context_t* ctx, void* ptr, size_t offset,
                                          size_t length);

/* Force-compresses the whole allocation, then compacts. The contents stay. */
int memx_runtime_context_purge(memx_runtime_context_t* ctx, void* ptr);

/* Encodes a weight or an embedding for size rather than speed, at this thread's level or else at 6;
 * does nothing for other roles. Adds COLD and READ_MOSTLY and clears HOT. Leaves out pages stored
 * in 8 KiB or less. `out_pages` gets the number that it encoded. */
int memx_runtime_context_recompress_range(memx_runtime_context_t* ctx, void* ptr, size_t offset,
                                          size_t length, uint64_t* out_pages);

/* The remaining calls of this section return ENOENT while the runtime is down. */

/* Waits up to 25 s for the background seals of all contexts. `out_pending` gets the number of
 * requests that are left. */
int memx_runtime_seal_flush(uint64_t* out_pending);

/* Between these, all that the calling thread compresses is encoded for size. Levels are 1 to 9, and
 * any other value is 6. They do not nest. The end also compacts. */
int memx_runtime_recompress_begin(uint32_t level);
int memx_runtime_recompress_end(uint64_t* out_bytes);

/* Reports 0 bytes: a stored copy is released as soon as its last page lets go of it. */
int memx_runtime_reclaim(uint64_t* out_bytes);

/* Defragments the pool. `out_bytes` gets the memory given back. */
int memx_runtime_compact(uint64_t* out_bytes);

/* Compacts and releases spare buffers. With 8 + 16 in `flags` it also moves the pool to disk; with
 * 8192, or 512 + 4096, resident pages too, unless held. Other bits add nothing. Memory stays usable
 * and keeps its contents, also if the disk fails and its errno is returned. `out_bytes` gets the
 * memory given back. */
int memx_runtime_trim(uint32_t flags, uint64_t* out_bytes);

/* For testing how a program reacts to a full pool: raises the reported pool_cursor_bytes until
 * shutdown, and changes nothing else. EINVAL below the cursor or above the capacity. */
int memx_runtime_test_set_pool_cursor(size_t bytes);

/* ---- Working sets --------------------------------------------------------------------------- */

/* A context tracks one window in each allocation. Its pages are resident, HOT and READ_MOSTLY. To
 * cool a page is to make it COLD and READ_MOSTLY; to retire it is to seal it. All of this needs a
 * tensor, except retiring in the background. */

/* The range becomes the window, unless it lies inside the present one. Pages that drop out are
 * cooled, and up to 32 pages of the `prefetch_length` bytes that follow are prefetched. */
#define MEMX_WS_FLAG_HOT (1u << 0)
/* Without HOT or RETIRE: prefetches up to 32 pages of the range's first `prefetch_length` bytes, or
 * of the whole range if that is 0. */
#define MEMX_WS_FLAG_PREFETCH (1u << 1)
/* With HOT: retires the pages that drop out. Without: retires the range, and the window stays. */
#define MEMX_WS_FLAG_RETIRE (1u << 2)
/* Either makes RETIRE finish before the call returns. */
#define MEMX_WS_FLAG_RETIRE_SYNC (1u << 3)
#define MEMX_WS_FLAG_NO_ASYNC (1u << 5)
/* Also does memx_runtime_mark_access_range(). */
#define MEMX_WS_FLAG_MARK_ACCESS (1u << 4)
/* With HOT: the window ends at the context's next intent or tile. */
#define MEMX_WS_FLAG_EPHEMERAL (1u << 6)
#define MEMX_WS_FLAG_NONE 0u

/* The range is clipped to the allocation, but must start inside it. */
typedef struct {
  uint32_t struct_size; /* 0, or at least the size of this struct */
  uint32_t flags;
  void* ptr;
  size_t offset;
  size_t length;
  size_t prefetch_length;
  uint32_t priority; /* under a hot budget, higher ones stay longer */
  uint32_t _reserved0;
} memx_runtime_ws_intent_t;

/* Columns of every row of a dense, row-major matrix at `ptr`, clipped to `cols` and to the
 * allocation. EINVAL if the matrix's size overflows. */
typedef struct {
  uint32_t struct_size; /* 0, or at least the size of this struct */
  uint32_t flags;
  void* ptr;
  size_t rows;
  size_t cols;
  size_t elem_size;
  size_t col_start;
  size_t col_count;
  size_t prefetch_cols;
  size_t retire_col_start;
  size_t retire_col_count;
} memx_runtime_ws_tile_t;

#define MEMX_EPOCH_LOAD 1
#define MEMX_EPOCH_COMPRESS 2
#define MEMX_EPOCH_INFER 3
#define MEMX_EPOCH_FINAL 4

/* Bounds the context's windows together, from now to the epoch's end; 0 is no bound. Windows are
 * cooled until the rest fit, lowest priority first and oldest among equals. A window that is too
 * large by itself keeps only its start. Any `phase` is accepted, and all behave alike. Working sets
 * need no epoch. */
int memx_runtime_context_begin_epoch(memx_runtime_context_t* ctx, uint32_t phase,
                                     uint64_t hot_budget_bytes);

/* Lifts the bound and forgets all windows. Their pages are retired in the background if `retire` is
 * not 0, and otherwise stay pinned. */
int memx_runtime_context_end_epoch(memx_runtime_context_t* ctx, int retire);

/* Applies intents in order, up to the first that fails. Skips those with no flags or too small a
 * struct_size. */
int memx_runtime_context_apply_ws(memx_runtime_context_t* ctx,
                                  const memx_runtime_ws_intent_t* intents, size_t count);

/* One intent of priority 0. Flags 0 mean HOT, PREFETCH and MARK_ACCESS. */
int memx_runtime_context_ws_advance(memx_runtime_context_t* ctx, void* ptr, size_t offset,
                                    size_t length, size_t prefetch_length, uint32_t flags);

/* Cools the retire columns, or retires them with RETIRE, then treats the pages of the tile's own
 * columns as one intent, with flags as for ws_advance. PREFETCH also fetches all pages of the next
 * `prefetch_cols` columns. A tile with no bytes does nothing. */
int memx_runtime_context_ws_tile(memx_runtime_context_t* ctx, const memx_runtime_ws_tile_t* tile);

/* Ends the window: cools it, or retires it with RETIRE. If there is none, does that to the whole
 * allocation. */
int memx_runtime_context_ws_close(memx_runtime_context_t* ctx, void* ptr, uint32_t flags);

/* ---- Copying out without faults ------------------------------------------------------------- */

/* Always in effect: compressed pages stay compressed, and resident ones are read in place. */
#define MEMX_MATERIALIZE_KEEP_COMPRESSED (1u << 0)
#define MEMX_MATERIALIZE_ALLOW_RESIDENT (1u << 1)
/* Converts the copy from BF16, whatever the dtype: to nearest with ties to even, overflow to
 * infinity, NaN to quiet NaN. EINVAL if a value would be cut in two. */
#define MEMX_MATERIALIZE_BF16_TO_FP16 (1u << 2)

/* Copies exactly these bytes, as far as the allocation goes. EMSGSIZE if `dst_cap` is below
 * `length`, EINVAL if `offset` is beyond the end, EIO if a stored page is damaged. */
int memx_runtime_context_materialize_range(memx_runtime_context_t* ctx, const void* ptr,
                                           size_t offset, size_t length, void* dst, size_t dst_cap,
                                           uint32_t flags);

/* Copies row r of the tile's own columns to dst + r * dst_row_stride, as far as the allocation
 * goes; a stride of 0 packs the rows. Nothing else in `dst` is written. EINVAL if col_start is not
 * below cols or rows would overlap; EMSGSIZE if `dst_cap` does not reach the last row's end. */
int memx_runtime_context_materialize_tile(memx_runtime_context_t* ctx,
                                          const memx_runtime_ws_tile_t* tile, void* dst,
                                          size_t dst_cap, size_t dst_row_stride, uint32_t flags);

/* Checks `ctx` and `ptr`, accepts any range, and does no more. Pages are decoded straight into the
 * caller's buffer, so there is no cache to warm. */
int memx_runtime_context_materialize_prefetch_range(memx_runtime_context_t* ctx, const void* ptr,
                                                    size_t offset, size_t length, uint32_t flags);

/* ---- Archives: one allocation in a file ----------------------------------------------------- */

#define MEMX_ARCHIVE_VERSION 1

/* Force-compresses the allocation and writes it with its descriptor. The file replaces any other at
 * `path` in one step. Returns the system's errno if it cannot be created and EIO if it cannot be
 * written; `path` is then as it was. `out_bytes` gets the file's size. */
int memx_runtime_context_export_archive(memx_runtime_context_t* ctx, void* ptr, const char* path,
                                        uint64_t* out_bytes);

/* Makes a new allocation, still compressed, COLD and READ_MOSTLY, that does not depend on the file.
 * It takes `desc` if that is not NULL and its struct_size is at least 128. Otherwise it takes the
 * stored descriptor, with WEIGHT and ROW_MAJOR for an unknown role and layout. Returns the system's
 * errno if the file cannot be opened, EINVAL if it is no archive, and EIO if it is cut short or
 * damaged. A failure allocates nothing and writes no result. `out_size` may be NULL. */
int memx_runtime_context_import_archive(memx_runtime_context_t* ctx, const char* path,
                                        const memx_runtime_tensor_desc_t* desc, void** out_ptr,
                                        size_t* out_size);

/* ---- Capsules: all allocations in a folder -------------------------------------------------- */

/* A page's "pidx" is its number among the exporting runtime's addresses: after a start, allocations
 * follow each other from 0 until one is freed or aligned to more than a page. Its "rank" is its
 * place among the exported pages, in the same order. */

typedef struct {
  uint64_t ent_count;    /* pages */
  uint64_t spill_bytes;  /* their size as stored */
  uint64_t page_bytes;   /* their plain size */
  uint64_t ledger_bytes; /* the size of the index */
  /* Copied out since the attach. */
  uint64_t materialize_pages;
  uint64_t materialize_bytes;
  int attached;
  /* The disk reads and the pages of memx_runtime_capsule_materialize_v(). */
  uint64_t materialize_spans;
  uint64_t materialize_batch_pages;
  int dense;        /* 1 if the pidx values have no gaps */
  int export_clone; /* 0: the data is always written, never cloned */
} memx_runtime_capsule_stats_t;

/* Writes every page of every allocation, wherever it is and without moving it, then attaches the
 * result. Creates `directory` with mode 0700 if it is missing, but not its parents. ENOENT if
 * nothing is allocated, EIO for any failure of the files. `out_bytes` gets their size. */
int memx_runtime_capsule_export(const char* directory, uint64_t* out_bytes);

/* Detaches the process's capsule and attaches this one. Reading a capsule starts neither the
 * runtime nor any thread. EIO if it is missing, cut short or damaged; EINVAL if it is no export. */
int memx_runtime_capsule_attach(const char* directory);
int memx_runtime_capsule_detach(void);

/* Copy one whole page. EINVAL if `capacity` is below that, ENOENT if nothing is attached or the
 * capsule lacks the page, EIO if it is damaged. */
int memx_runtime_capsule_materialize(uint32_t pidx, void* dst, size_t capacity);
int memx_runtime_capsule_materialize_rank(uint64_t rank, void* dst, size_t capacity);

/* Copies page pidxs[i] to dst + i * stride, merging neighbours' reads. Any order and repeats are
 * fine. EINVAL for no pages or a stride below a page. ENOENT, with nothing written, if any page is
 * missing. */
int memx_runtime_capsule_materialize_v(const uint32_t* pidxs, uint32_t count, void* dst,
                                       size_t stride);

/* ENOENT if nothing is attached or `rank` is not below ent_count. */
int memx_runtime_capsule_pidx_at(uint64_t rank, uint32_t* out_pidx);

/* All zeros if nothing is attached. */
int memx_runtime_capsule_stats(memx_runtime_capsule_stats_t* out_stats);

/* ---- Statistics ----------------------------------------------------------------------------- */

/* Families of transforms. The two ZLIB names stand for a general-purpose coder, not that format. */
#define MEMX_RUNTIME_CODEC_DEFAULT 0
#define MEMX_RUNTIME_CODEC_TENSOR_FP16_SPLIT 0x81
#define MEMX_RUNTIME_CODEC_TENSOR_BITPLANE16 0x82
#define MEMX_RUNTIME_CODEC_TENSOR_SPARSE_BYTE 0x83
#define MEMX_RUNTIME_CODEC_TENSOR_FP16_DELTA_SPLIT 0x84
#define MEMX_RUNTIME_CODEC_ZLIB 0x85
#define MEMX_RUNTIME_CODEC_TENSOR_FP16_ZLIB_SPLIT 0x86
#define MEMX_RUNTIME_CODEC_TENSOR_EXP_PACK 0x87

/* Fields marked "now" describe the present; the others count since the start. A compression "saves"
 * a page less its stored size, each time that it happens. */
typedef struct {
  uint64_t compressions;
  uint64_t faults; /* touches that had to wait for memx, other than the first of new memory */
  uint64_t bytes_saved;
  uint64_t dedup_hits;        /* compressions that found an equal page in the pool */
  uint64_t dedup_bytes_saved; /* the stored bytes that those avoided */
  uint64_t prefetch_count;    /* requests that restored a page, read-ahead included */
  uint64_t prefetch_hits;
  uint64_t virtual_bytes;       /* now: compressed and resident pages together */
  uint64_t pool_used_bytes;     /* now: stored in memory, after deduplication */
  uint64_t total_pages;         /* now: all of the runtime's addresses */
  uint64_t compressed_pages;    /* now: in the pool or spilled */
  uint64_t resident_pages;      /* now: all other allocated pages, untouched ones too */
  uint64_t pool_capacity_bytes; /* now: the memory budget */
  uint64_t pool_cursor_bytes;   /* now: the used bytes and the holes between them */
  uint64_t pool_headroom_bytes; /* now: capacity less cursor */
  uint64_t free_pages;          /* now: not allocated */
  uint64_t pool_reclaim_bytes;  /* stored copies released, by size and by number */
  uint64_t pool_reclaim_events;
  uint64_t tensor_codec_pages; /* codecs 0x81 to 0x87 */
  uint64_t tensor_codec_bytes_saved;
  uint64_t tensor_split_pages; /* 0x81, 0x84 and 0x86 */
  uint64_t tensor_split_bytes_saved;
  uint64_t tensor_bitplane_pages; /* 0x82 */
  uint64_t tensor_bitplane_bytes_saved;
  uint64_t tensor_sparse_pages; /* 0x83 */
  uint64_t tensor_sparse_bytes_saved;
  uint64_t weight_compressed_pages; /* compressions in role WEIGHT */
  uint64_t weight_bytes_saved;
  uint64_t kv_cache_compressed_pages; /* compressions in role KV_CACHE */
  uint64_t kv_cache_bytes_saved;
  uint64_t hot_resident_pages; /* now, all four: whole pages that carry the flag */
  uint64_t hot_resident_bytes;
  uint64_t no_compress_resident_pages;
  uint64_t no_compress_resident_bytes;
  uint32_t pool_pressure_percent; /* now: used over capacity */
  uint32_t _reserved0;
  int running;
  uint64_t tensor_delta_split_pages; /* 0x84 */
  uint64_t tensor_delta_split_bytes_saved;
  uint64_t tensor_exp_pack_pages; /* 0x87 */
  uint64_t tensor_exp_pack_bytes_saved;
} memx_runtime_stats_t;

/* The present. Fields that memx_runtime_stats_t also has mean the same, except as noted. */
typedef struct {
  uint64_t virtual_capacity_bytes;
  uint64_t virtual_used_bytes;
  uint64_t virtual_free_bytes;
  uint64_t pool_capacity_bytes;
  uint64_t pool_cursor_bytes;
  uint64_t pool_used_bytes;
  uint64_t pool_headroom_bytes;
  uint64_t pool_free_extent_bytes; /* the holes between stored pages */
  uint64_t pool_largest_free_extent_bytes;
  uint32_t pool_free_extent_count;
  uint32_t pool_fragmentation_percent; /* the share of the holes' bytes outside the largest */
  uint64_t free_pages;
  uint32_t pool_pressure_percent; /* cursor over capacity instead, once that is 95 or more */
  uint32_t pool_near_full;        /* 1 from 95 percent */
} memx_runtime_pressure_t;

/* ENOENT, and all zeros, while the runtime is down. */
int memx_runtime_get_stats(memx_runtime_stats_t* out_stats);
int memx_runtime_get_pressure(memx_runtime_pressure_t* out_pressure);

typedef struct {
  size_t size; /* as requested, or the range's length */
  uint64_t page_count;
  uint64_t compressed_pages;
  uint64_t compressed_bytes; /* before deduplication */
  uint32_t tensor_role;
  uint32_t tensor_dtype;
  uint32_t tensor_layout;
  uint32_t tensor_flags;  /* of the first page */
  uint32_t primary_codec; /* of the first compressed page whose codec is not DEFAULT */
  uint32_t _reserved0;
  uint64_t tensor_codec_pages; /* the number of such pages */
  int managed;                 /* 1 */
} memx_runtime_allocation_info_t;

/* For an allocation of any context. ENOENT, and all zeros, if none starts at `ptr`. An empty range
 * is EINVAL. */
int memx_runtime_get_allocation_info(const void* ptr, memx_runtime_allocation_info_t* out_info);
int memx_runtime_get_allocation_info_range(const void* ptr, size_t offset, size_t length,
                                           memx_runtime_allocation_info_t* out_info);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* MEMX_RUNTIME_H */
