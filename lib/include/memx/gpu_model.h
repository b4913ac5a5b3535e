/* Models that are larger than the card. Included by memx.h; its rules and those of gpu.h apply.
 *
 *   memx_vbar_feed_t *feed;
 *   memx_vbar_bind(model, NULL, &feed);
 *   for (size_t i = 0; i < memx_model_tensor_count(model); ++i) {
 *     uint64_t weights;
 *     memx_vbar_acquire(feed, i, 1, stream, &weights);
 *     ... queue work on `stream` that reads the device address `weights` ...
 *     memx_vbar_release(feed, i, 1, stream);
 *   }
 *   memx_vbar_unbind(feed);
 *
 * A feed is a VBAR that is bound to tensors in host memory. Those that fit the device's VRAM budget
 * stay in the VBAR, and the others pass through temporaries.
 *
 * This has been tested against a fake driver only, never on a card.
 */
#ifndef MEMX_GPU_MODEL_H
#define MEMX_GPU_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct memx_model;
typedef struct memx_vbar_feed memx_vbar_feed_t;

/* ---- Binding -------------------------------------------------------------------------------- */

#define MEMX_VBAR_CPU_DECODE 1U /* do without the kernel, as on a card that cannot load it */
#define MEMX_VBAR_NO_POOL 2U    /* pin no host memory but the staging buffers */

/* Zero is the default of every field but the first. */
typedef struct memx_vbar_bind_options {
  size_t struct_size;
  int32_t device;
  uint32_t flags;
  /* Given to memx_gpu_set_budget(), so it is for the whole device: "6GiB", or "80%" of the card. */
  const char* vram_budget;
  /* Of the VBAR. By default 32 MiB, or less where the budget would have under 32 pages. */
  uint64_t page_bytes;
  /* The most that the pinned pool may take. By default half of the host's budget. */
  uint64_t pool_bytes;
  /* For each tensor, the number of equal slices that it consists of, such as a layer's experts; 1
   * for a tensor that is always used whole. See memx_vbar_acquire_slices(). */
  const uint32_t* slice_counts;
} memx_vbar_bind_options_t;

/* Binds all of a model's tensors, numbered as by memx_model_tensor_at(), to a new VBAR, which has
 * the device's highest priority. Reads nothing. `options` may be null. The model must stay open
 * until the feed is unbound. A failure sets *out to null, and leaves the device's budget as it was.
 *
 * A tensor is read, with the changes made to it so far, whenever the feed has no copy of it. So to
 * change one after its first use, put the feed to sleep with MEMX_SLEEP_DISK first.
 *
 * ENODEV: no driver, or no such device. ENOMEM: no room for the staging buffers. */
int memx_vbar_bind(const struct memx_model* model, const memx_vbar_bind_options_t* options,
                   memx_vbar_feed_t** out);

typedef struct memx_vbar_source {
  const struct memx_model* model; /* that `data` lies in; null for any other host memory */
  const void* data;
  size_t size;
  const char* dtype; /* as safetensors spells it, to choose a codec; may be null */
} memx_vbar_source_t;

/* The same for any tensors, such as those of several shards, in the order in which they are likely
 * to be used. Their memory must stay valid until the feed is unbound; the array need not. */
int memx_vbar_bind_tensors(const memx_vbar_source_t* tensors, size_t count,
                           const memx_vbar_bind_options_t* options, memx_vbar_feed_t** out);

/* Waits for the work on the feed's memory, and frees it with its VBAR. Null does nothing. */
void memx_vbar_unbind(memx_vbar_feed_t* feed);

/* memx_vbar_prioritize() for the feed's VBAR: call it when switching to this model. */
int memx_vbar_prioritize_feed(memx_vbar_feed_t* feed);

/* ---- Using tensors -------------------------------------------------------------------------- */

/* Gives the device addresses, aligned to 256 bytes, of `count` tensors from number `first` on.
 * Work that is queued on `stream` between this call and memx_vbar_release() may read them, and must
 * not write them. A tensor's address may differ from call to call, unless it is resident. The call
 * waits for the disk and for a free staging buffer, but not for the transfer. Acquisitions nest,
 * also on different streams. A failure acquires nothing.
 *
 * ERANGE: there are no such tensors. ENOMEM: they do not fit the VRAM budget, beside what is
 * pinned. EIO: a page is damaged or unreadable. EBUSY: `stream` is capturing a graph, and one of
 * the tensors cannot be resident. */
int memx_vbar_acquire(memx_vbar_feed_t* feed, size_t first, size_t count, void* stream,
                      uint64_t* addresses);

/* The same, for work that reads only the listed slices of the tensors that have slices. If those
 * are offloaded, only these slices are sent, to their usual offsets, and the rest is undefined. The
 * list may have any order and repeats; ERANGE if there is no such slice.
 *
 * Learning the list may mean waiting for the device, which resident tensors do not need. So with
 * `slices` null, the call acquires the tensors if they are resident, and gives EAGAIN if not. */
int memx_vbar_acquire_slices(memx_vbar_feed_t* feed, size_t first, size_t count,
                             const uint32_t* slices, size_t slice_count, void* stream,
                             uint64_t* addresses);

/* Undoes one acquisition of those tensors on that stream, and prefetches the tensors that came
 * next last time; a thread reads and packs those that need it. Their memory is not reused until the
 * work now on `stream` is done. If either call is made during a capture, the tensors stay pinned
 * until memx_vbar_release_captured().
 *
 * EINVAL: there is no such acquisition. EBUSY: `stream` is capturing, and a tensor that was
 * acquired before is in a temporary. After any other failure, only call this again or unbind. */
int memx_vbar_release(memx_vbar_feed_t* feed, size_t first, size_t count, void* stream);

/* Waits for the device, and unpins what graphs have captured. Those must not be launched again. */
int memx_vbar_release_captured(memx_vbar_feed_t* feed);

/* ---- Sleep and wake ------------------------------------------------------------------------- */

/* Frees all of the feed's device memory. MEMX_SLEEP_POOL first packs the resident tensors into the
 * pinned pool, as far as they fit; MEMX_SLEEP_DISK frees the pool too. What is acquired afterwards
 * comes back, but a graph needs memx_vbar_wake(). EBUSY: a tensor is acquired. */
int memx_vbar_sleep(memx_vbar_feed_t* feed, uint32_t depth);

/* Gives the VBAR the highest priority, puts what was resident back at the same addresses as far as
 * there is room, and returns when that is done. ENOMEM: there is none for a captured tensor. */
int memx_vbar_wake(memx_vbar_feed_t* feed);

/* ---- Counters ------------------------------------------------------------------------------- */

typedef struct memx_vbar_feed_stats {
  size_t struct_size;
  uint64_t has_kernel; /* 1, or 0 if the CPU decodes; a warning at the binding tells why */

  /* Now. */
  uint64_t tensor_bytes;
  uint64_t resident_bytes;  /* the VBAR's mapped pages */
  uint64_t temporary_bytes; /* device memory for the other tensors */
  uint64_t pool_bytes;      /* pinned host memory that holds packed tensors */

  /* Since the binding. */
  uint64_t delivered_bytes;  /* of tensors brought to the device, at their plain size */
  uint64_t prefetched_bytes; /* the part of that which nobody had asked for yet */
  uint64_t sent_bytes;       /* what crossed the bus for them */
  uint64_t packed_bytes;     /* the part of that which did not come ready from the pool */
} memx_vbar_feed_stats_t;

int memx_vbar_get_feed_stats(const memx_vbar_feed_t* feed, memx_vbar_feed_stats_t* stats);

/* ---- Memory for PyTorch's tensors -----------------------------------------------------------
 *
 * It comes from memx_gpu_alloc(), so it counts against the VRAM budget, and VBAR pages give way. */

/* From now on PyTorch's own caching allocator takes its new segments from memx, in every thread,
 * until each call has been undone. Segments come back whenever PyTorch frees them. ENOENT: no
 * PyTorch with CUDA is loaded. */
int memx_gpu_torch_attach(void);
int memx_gpu_torch_detach(void);

/* The two functions of a torch.cuda.memory.CUDAPluggableAllocator follow. */

/* Null if `size` is 0, and after a failure, which memx_last_error() explains. */
void* memx_gpu_torch_alloc(size_t size, int device, void* stream);

/* Waits for the whole device first, so let a caching pool stand before it. Null does nothing. */
void memx_gpu_torch_free(void* data, size_t size, int device, void* stream);

#ifdef __cplusplus
}
#endif

#endif /* MEMX_GPU_MODEL_H */
