/* memx: tensors larger than the memory you may have, through ordinary pointers, bit for bit.
 *
 *   memx_model_t *model;
 *   void *data;
 *   size_t size;
 *   if (memx_model_open("model.safetensors", 0, &model) != 0 ||
 *       memx_model_data(model, "lm_head.weight", &data, &size) != 0) {
 *     fprintf(stderr, "%s\n", memx_last_error());
 *     return 1;
 *   }
 *   ... read data[0 .. size) from any thread ...
 *   memx_model_close(model);
 *
 * Link with `pkg-config --cflags --libs memx`. Writable allocations are in memx_runtime.h.
 *
 * Results   Calls that return int give 0 or a positive errno, and memx_last_error() explains a
 *           failure. A null pointer is EINVAL unless the call says otherwise.
 * Threads   Every call may be made from any thread at any time, but nothing may use a model while
 *           or after it is closed.
 * Structs   The caller sets `struct_size` to the struct's sizeof, or gets EINVAL. Structs only grow
 *           at their end; the library fills what both sides know and zeroes the rest.
 * Pointers  Managed memory takes loads, stores if it is writable, and the C library's reads and
 *           writes. Hold a range while io_uring, AIO, RDMA, a device or a raw system call uses it.
 *           Touching a page that is damaged on disk raises SIGBUS; it never shows other bytes.
 *           So does a touch that needs memory when memx cannot spill and the machine has none to
 *           spare; a call gives ENOMEM. Nothing is lost, and once there is room it can be repeated.
 *           Core dumps leave managed memory out.
 * Fork      A forked child has the bytes of that moment, and its parent's handles, holds and
 *           settings. It goes on with a budget and counters of its own. fork() waits for the calls
 *           that other threads are making. A child that cannot start threads loses managed
 *           memory: a touch raises SIGSEGV and calls give ENOTSUP.
 */
#ifndef MEMX_H
#define MEMX_H

#include <stddef.h>
#include <stdint.h>

#include "memx/capsule_writer.h"
#include "memx/gpu.h"
#include "memx/gpu_model.h"
#include "memx/model_files.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Reading a model ------------------------------------------------------------------------ */

typedef struct memx_model memx_model_t;

/* Copy on write: stores are kept, through any eviction, until the model is closed, and the file is
 * never changed. Without this flag reading is faster, and a store ends the process. */
#define MEMX_MODEL_WRITABLE 1U

/* Opens a capsule, a safetensors or GGUF file, an index of shards or a model's folder, and reads
 * only the tables and a few samples. Files of weights must keep their bytes while open; they may be
 * touched, renamed or deleted. Any number of models share the process's one budget. The first
 * starts memx's threads.
 *
 * `flags` is 0 for read-only, or MEMX_MODEL_WRITABLE. A failure sets *out to null.
 * EINVAL: an unknown flag, a bad setting, or a file that is not a model. */
int memx_model_open(const char* path, uint32_t flags, memx_model_t** out);

/* Gives a tensor's address, which is 64-byte aligned and stays the same until the model is closed,
 * and its size in bytes. Reads nothing. An empty tensor has an address too. `size` may be null.
 * ENOENT: no tensor has that name. */
int memx_model_data(const memx_model_t* model, const char* tensor, void** data, size_t* size);

/* Frees the model with its memory, holds and changes. Null does nothing. */
void memx_model_close(memx_model_t* model);

/* This thread's last failure: what, where, and what to do. Empty before the first, never null, and
 * unchanged by calls that succeed. Valid until the thread's next failure or its end. */
const char* memx_last_error(void);

/* The library's version, such as "1.2.3". */
const char* memx_version(void);

/* ---- Listing tensors ------------------------------------------------------------------------ */

/* The pointers are valid until the model is closed. */
typedef struct memx_tensor_info {
  size_t struct_size;
  const char* name;
  const char* dtype;     /* as safetensors spells it: "BF16", "F32", "F8_E4M3" */
  size_t rank;           /* 0 for a scalar */
  const uint64_t* shape; /* `rank` extents, outermost first; may be null for a scalar */
  void* data;
  size_t size; /* in bytes */
} memx_tensor_info_t;

/* 0 for null. */
size_t memx_model_tensor_count(const memx_model_t* model);

/* Describes a tensor by its index. Indices run in the order of addresses, which is the fastest
 * order to read in. ERANGE: `index` is not below memx_model_tensor_count(). */
int memx_model_tensor_at(const memx_model_t* model, size_t index, memx_tensor_info_t* info);

/* Describes a tensor by its name. ENOENT: no tensor has that name. */
int memx_model_find_tensor(const memx_model_t* model, const char* name, memx_tensor_info_t* info);

/* ---- Ranges of a model ----------------------------------------------------------------------
 *
 * A range is `size` bytes from `data`, with any alignment. It may be empty or span several tensors.
 * EINVAL: it is not inside the model. */

/* Starts restoring the range in the background, as far as the budget has room. Only a hint: memx
 * also learns the order in which a model is read. */
int memx_model_prefetch(memx_model_t* model, const void* data, size_t size);

/* Makes the range resident and keeps it so, fit for system calls and DMA, until it is released.
 * Holds count against the budget in pages of 16 KiB, and they nest. A failure holds nothing.
 * ENOMEM: the budget would have no room left to work in, or none can be made. EIO: a page is
 * damaged or unreadable. */
int memx_model_hold(memx_model_t* model, const void* data, size_t size);

/* Undoes one hold of the range. EINVAL, with nothing released: part of it is not held. */
int memx_model_release(memx_model_t* model, const void* data, size_t size);

/* Copies the range, with any changes made to it, to `out` without making it resident. `out` may be
 * managed memory but must not overlap the range, and may be null if `size` is 0.
 * EIO: a page is damaged or unreadable; `out` may then be partly written. */
int memx_model_copy(const memx_model_t* model, const void* data, size_t size, void* out);

/* Sets *unchanged to 1 if the range is sure to have the bytes of the model's file, and otherwise to
 * 0. Reads nothing, and so gives 0 for a page that is resident. */
int memx_model_is_unchanged(const memx_model_t* model, const void* data, size_t size,
                            int* unchanged);

/* ---- Multiplying ----------------------------------------------------------------------------
 *
 * A BF16 matrix times vectors, as in a linear layer, straight from the form that each page has:
 * packed, compressed otherwise, on disk or plain. From the packed form that is faster than from
 * plain memory, since fewer bytes are read.
 *
 *   const memx_product_t product = {.struct_size = sizeof product, .matrix = data, .rows = rows,
 *                                   .columns = columns, .vectors = x, .vector_count = 1, .out = y};
 *   memx_model_multiply(model, &product, 0, rows);
 *
 * All work is done on the calling thread. To use more, give each of your threads the same product
 * and a range of its own; multiples of 32 rows are the fastest. */

/* Products are added in FP32, then the bias, and the sum is rounded to the nearest BF16, in a tie
 * to the even one. Every NaN comes out as 0x7FC0. The order of the additions decides the last bit,
 * so it is named. Each order gives the same bits on every CPU, from every form and for any split of
 * the rows, as long as the thread has the default floating-point modes. docs/multiply.md defines
 * them.
 *
 * LANES is PyTorch's on x86-64 without BF16 instructions, and is fast with AVX2, AVX-512 or NEON.
 * With AVX-512 BF16, PyTorch uses PAIRS for one vector and CHAIN for more. Those two take
 * denormals as zeros, and are very slow on other CPUs. */
#define MEMX_ORDER_LANES 0U
#define MEMX_ORDER_PAIRS 1U
#define MEMX_ORDER_CHAIN 2U

/* 1 if this CPU has a vector kernel for that order, and otherwise 0. */
int memx_order_is_fast(uint64_t order);

/* out[v][r] = matrix[r][0] * vectors[v][0] + matrix[r][1] * vectors[v][1] + ... + bias[r]
 *
 * All four are dense arrays of BF16 values at even addresses, and any may be managed memory. Any
 * extent may be 0, and an array with no values may be null. */
typedef struct memx_product {
  size_t struct_size;
  const void* matrix; /* [rows][columns] */
  size_t rows;
  size_t columns;      /* a multiple of 64 is the fastest */
  const void* vectors; /* [vector_count][columns] */
  size_t vector_count;
  const void* bias; /* [rows], or null for none */
  void* out;        /* [vector_count][rows] */
  uint64_t order;   /* a MEMX_ORDER_* */
} memx_product_t;

/* Writes out[v][r] for every v and for the `row_count` rows from `first_row`, and nothing else. The
 * matrix is a BF16 tensor of the model, or a part of one. Stores into it that were made before the
 * call are seen. Its pages are not made resident, and those that are not resident cause no fault.
 * The vectors, the bias and `out` are reached through their pointers, as your own code would.
 *
 * While it runs, a call has memory outside the budget: up to about 64 rows' worth and 128 KiB.
 *
 * EINVAL, with nothing written: the matrix is not inside a BF16 tensor, the rows are not among the
 * matrix's, `out` overlaps an input, an address is odd, or the order is unknown.
 * EIO: a page is damaged or unreadable; the rows' results may then be partly written. */
int memx_model_multiply(const memx_model_t* model, const memx_product_t* product, size_t first_row,
                        size_t row_count);

/* The same for a matrix that is anywhere: in a model, whatever the dtype there, in an allocation of
 * memx_runtime.h, in a managed block, or in ordinary memory. Does not start memx.
 * EINVAL also: the matrix starts in a model or an allocation, and reaches beyond it. */
int memx_multiply(const memx_product_t* product, size_t first_row, size_t row_count);

/* Calls work(argument) on up to `threads` threads and at least one, and returns when all have
 * finished. `flags` is 0. GOMP_parallel, which OpenMP's libraries export, is such a function. */
typedef void memx_team_t(void (*work)(void*), void* argument, unsigned threads, unsigned flags);

/* memx_multiply() for all the rows, shared among the threads of your team: for callers that cannot
 * run code of their own on those, as in Python. A small product, or any with `threads` of 1, is
 * done on the calling thread, and `team` may then be null. EINVAL also: `threads` is 0. */
int memx_multiply_on_team(const memx_product_t* product, memx_team_t* team, unsigned threads);

/* As memx_model_copy(), for a range that is anywhere, as memx_multiply()'s matrix may be. */
int memx_copy(const void* data, size_t size, void* out);

/* The same for a whole matrix that you multiply by other means, pass after pass. It is kept and
 * read ahead as one that memx multiplies. */
int memx_copy_matrix(const void* matrix, size_t size, void* out);

typedef struct memx_range {
  const void* data;
  size_t size;
} memx_range_t;

/* Says that the calling thread has chosen these matrices among others, as a router chooses experts,
 * and multiplies or copies them next, in this order. Their reads start together, and memx keeps the
 * ones that are chosen most often. Only a hint, which passes over what is not in a model.
 * `matrices` may be null if `count` is 0. EINVAL: one reaches beyond its model or allocation. */
int memx_expect_matrices(const memx_range_t* matrices, size_t count);

/* Stores a range of a BF16 allocation in the packed form now, and the whole allocation whenever it
 * is compressed later. A model needs no such call. EINVAL: the range is not inside one allocation.
 */
int memx_pack(const void* data, size_t size);

/* ---- Sleep and wake ------------------------------------------------------------------------- */

#define MEMX_SLEEP_POOL 0U /* compressed in memory, as far as the budget allows: wakes sooner */
#define MEMX_SLEEP_DISK 1U /* out of memory altogether; moves the process's whole pool to disk */

/* Gives up the model's resident memory, except what is held. Addresses and contents stay, and a
 * sleeping model can still be used: what is touched comes back. EINVAL: an unknown depth. If the
 * disk refuses the data, its error is returned and the data stays in memory. */
int memx_model_sleep(memx_model_t* model, uint32_t depth);

/* Restores what sleep took, as far as the budget has room, and returns when that is done.
 * EIO: a page is damaged or unreadable. */
int memx_model_wake(memx_model_t* model);

/* ---- The same for allocations of memx_runtime.h --------------------------------------------- */

struct memx_runtime_context;

/* As memx_model_sleep() and memx_model_wake(), for all of a context's allocations. */
int memx_context_sleep(struct memx_runtime_context* context, uint32_t depth);
int memx_context_wake(struct memx_runtime_context* context);

/* The same for the pages of a range inside one allocation or managed block. */
int memx_sleep(const void* data, size_t size, uint32_t depth);
int memx_wake(const void* data, size_t size);

/* As memx_model_hold() and memx_model_release(), for a range inside one allocation. */
int memx_hold(const void* data, size_t size);
int memx_release(const void* data, size_t size);

/* ---- Settings -------------------------------------------------------------------------------
 *
 *   name       variable        values
 *   budget     MEMX_BUDGET     "512MiB", "8G", "1.5 GB", "50%" or bytes; at least 16 MiB
 *   spill_dir  MEMX_SPILL_DIR  a folder on a disk; by default $TMPDIR, /var/tmp and ~/.cache
 *   log        MEMX_LOG        off, error, warning, info
 *   faults     MEMX_FAULTS     uffd, uffd-move, uffd-copy, signal, signal-copy
 *   io         MEMX_IO         uring, pread
 *   threads    MEMX_THREADS    the number of fault handlers
 *   guard      MEMX_GUARD      on, off: whether the C library's calls are wrapped
 *   share      MEMX_SHARE      on, off: whether the user's processes share a model's pages
 *
 * The variables are read when memx starts, at the first model or allocation. A call wins over its
 * variable. The budget covers all of memx's memory in the process, and none of the application's;
 * by default it follows the memory that is available. */

/* Sets one setting; "auto" or "" gives its default. The first three can change at any time, and a
 * lower budget is reached, as far as it can be, before the call returns. A failure changes nothing.
 * EINVAL: an unknown name or a bad value. EBUSY: the setting is fixed because memx has started, or
 * holds would leave the new budget no room to work in. A folder that is set before the start is
 * only checked by the start. */
int memx_set(const char* name, const char* value);

/* memx_set("budget", ...) in bytes. 0 gives the default. */
int memx_set_budget(uint64_t bytes);

/* Where userfaultfd is refused, memx pages with a handler for SIGSEGV, and passes other faults on
 * to the program's. Call this after installing a handler by a raw system call or with the guard
 * off: memx gets in front of it again. memx also does so by itself within a second. */
void memx_restore_fault_handler(void);

/* ---- Counters ------------------------------------------------------------------------------- */

typedef struct memx_counters {
  size_t struct_size;

  const char* fault_backend; /* "uffd-move", "uffd-copy", "signal" or "signal-copy"; static */
  const char* io_engine;     /* "uring" or "pread"; static */

  /* Now. used_bytes = resident_bytes + pool_bytes + buffer_bytes + bookkeeping_bytes +
   * pinned_bytes */
  uint64_t budget_bytes;  /* in force: less than was set while the machine is short of memory */
  uint64_t managed_bytes; /* open models and live allocations, at their plain size */
  uint64_t used_bytes;
  uint64_t resident_bytes;    /* plain pages */
  uint64_t pool_bytes;        /* memory that holds compressed pages */
  uint64_t buffer_bytes;      /* spare frames and I/O buffers */
  uint64_t bookkeeping_bytes; /* tables */
  uint64_t held_bytes;        /* the part of resident_bytes that is held */
  uint64_t spilled_bytes;     /* live compressed pages in the spill file */

  /* Since the start. */
  uint64_t peak_used_bytes;
  uint64_t faults;
  uint64_t stall_nanoseconds; /* spent serving faults, summed over the threads that waited */
  uint64_t disk_read_bytes;
  uint64_t disk_written_bytes;
  uint64_t evicted_bytes;
  uint64_t read_ahead_frames; /* frames of 2 MiB that were loaded before anyone asked */
  uint64_t read_ahead_hits;   /* those that were then used */
  uint64_t overdrafts;        /* loads that went over the budget, as nothing could be evicted */

  uint64_t pinned_bytes; /* now: host memory that is locked for a GPU */

  /* Now: the part of used_bytes that lies in memory which other processes have open too; and
   * used_bytes with only this process's part of that, so that a sum over processes counts it once.
   * The others' figures in it are up to a second old. */
  uint64_t shared_bytes;
  uint64_t proportional_bytes;
} memx_counters_t;

/* The whole process's counters. Does not start memx: until then numbers are 0 and names empty. */
int memx_get_counters(memx_counters_t* counters);

/* ---- Large blocks ---------------------------------------------------------------------------
 *
 * An allocator for large tensors. Each block has pages of its own, so freeing it can give them
 * back to the system, which malloc often cannot. Freed blocks are kept for reuse up to a cap, and
 * not at all while memory is short. All work is done in the calling thread.
 *
 * Blocks are ordinary memory, outside the budget, and do not start memx, unless they are managed.
 * These calls work in any forked child, which inherits the ordinary blocks and an empty cache. */

/* Under the budget, like an allocation of memx_runtime.h, but not freed by a shutdown. Never
 * cached. In a child that has lost managed memory the block is an ordinary one. */
#define MEMX_RAM_MANAGED 1U

/* Gives a block of `size` bytes, aligned to at least 4096, with unspecified contents. `flags` is 0
 * or MEMX_RAM_MANAGED. A failure sets *out to null. ENOMEM: the system or the budget has no room,
 * or an ordinary block is wanted while 32768 blocks are live. */
int memx_ram_alloc(size_t size, uint32_t flags, void** out);

/* Null does nothing. ENOENT, with nothing touched: no live block starts at `data`. So any pointer
 * may be tried here first, and then given to another allocator. */
int memx_ram_free(void* data);

/* Gives the cached blocks back to the system, and returns their bytes. */
uint64_t memx_ram_release(void);

#define MEMX_RAM_DEFAULT UINT64_MAX

/* `cache_bytes` caps the cache, whose oldest blocks go first. By default it is 5% of RAM and at
 * most 2 GiB. The cache is emptied while less than `pressure_bytes` is available: by default the
 * cap plus a margin of 10% of RAM and at least 4 GiB. A cgroup's limit counts as the RAM, and keeps
 * that margin within a quarter of it. Either may be MEMX_RAM_DEFAULT. Both apply at once. */
int memx_ram_set_limits(uint64_t cache_bytes, uint64_t pressure_bytes);

typedef struct memx_ram_stats {
  size_t struct_size;

  uint64_t cache_limit_bytes; /* the limits in force */
  uint64_t pressure_bytes;

  /* In whole pages of the kernel. */
  uint64_t live_bytes;
  uint64_t cached_bytes;
  uint64_t peak_bytes; /* of live_bytes + cached_bytes */

  /* Since the first call. */
  uint64_t hits;           /* allocations that reused a cached block */
  uint64_t fresh;          /* the other allocations */
  uint64_t trims;          /* freed blocks that the cap had no room for */
  uint64_t releases;       /* times the cache was emptied, on demand or by pressure */
  uint64_t released_bytes; /* by trims and releases */
} memx_ram_stats_t;

int memx_ram_get_stats(memx_ram_stats_t* stats);

/* Starts peak_bytes again from the present. */
void memx_ram_reset_peak(void);

typedef struct memx_ram_range {
  const void* data;
  size_t size;
} memx_ram_range_t;

/* Sets *count to the number of live and cached blocks, and lists the first `capacity` of them in
 * the order of their addresses. `ranges` may be null if `capacity` is 0. */
int memx_ram_ranges(memx_ram_range_t* ranges, size_t capacity, size_t* count);

#ifdef __cplusplus
}
#endif

#endif /* MEMX_H */
