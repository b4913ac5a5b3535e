/* memx on NVIDIA GPUs: weights larger than the card, and copies. Included by memx.h, whose rules
 * for results, threads and structs apply. So far this has been tested against a fake driver only.
 *
 *   memx_vbar_t *vbar;
 *   uint64_t weight, filled[2] = {0}, signature[2];
 *   memx_vbar_create(0, model_size, 0, "my model", &vbar);
 *   memx_vbar_alloc(vbar, size, &weight);              (at most 32 MiB here: two pages)
 *   ... at each use ...
 *   int result = memx_vbar_fault(vbar, weight, size, signature, 2);
 *   if (result == 0) {
 *     if (memcmp(signature, filled, sizeof filled) != 0) {
 *       memx_gpu_upload_async(0, weight, host_copy, size, stream);
 *       memcpy(filled, signature, sizeof filled);
 *     }
 *     ... launch kernels on `stream` ...
 *     memx_vbar_unpin(vbar, weight, size, stream);
 *   } else if (result == MEMX_VBAR_OFFLOADED) {
 *     ... upload to a temporary, and use that ...
 *   }
 *
 * Driver    libcuda.so.1 is loaded by the first call that needs it. ENODEV: there is no usable
 *           driver, or no such device. EIO: the driver failed a call. ENOTSUP: this process was
 *           forked after that first call; destroying an inherited VBAR then does nothing.
 * Devices   `device` is CUDA's ordinal. memx uses its primary context, as PyTorch and the CUDA
 *           runtime do, and leaves the thread's current context as it was.
 * Addresses Device addresses are uint64_t, like CUdeviceptr.
 * Streams   `stream` is a CUstream or cudaStream_t of that device. Null is the default stream.
 * Graphs    Calls that wait for the whole device say so. CUDA forbids that while any stream of the
 *           device captures a graph: the call fails, and so does the capture.
 */
#ifndef MEMX_GPU_H
#define MEMX_GPU_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- VBARs ----------------------------------------------------------------------------------
 *
 * A VBAR is a range of device addresses whose pages get memory on demand, and lose it to pages of
 * higher priority. The newest VBAR has the highest, and within one, lower addresses do. Pressure
 * evicts from the top of the lowest VBAR and lowers its watermark. A fault above the watermark
 * evicts nothing of its own VBAR, so a cyclic pass does not thrash; the watermark rises again once
 * there is room. memx does not save a page that it evicts.
 *
 * A range is `size` bytes at `address`, with any alignment. EINVAL: it is not inside the VBAR. */

typedef struct memx_vbar memx_vbar_t;

/* Reserves `size` bytes of addresses and no memory, so it may exceed the card. `page_size` is 0 for
 * 32 MiB, or a multiple of the driver's granularity, which is usually 2 MiB. `name` is for reports,
 * and may be null. A failure sets *out to null. ENOTSUP: the device cannot map memory. */
int memx_vbar_create(int device, uint64_t size, uint64_t page_size, const char* name,
                     memx_vbar_t** out);

/* Waits for the work on its pages, or for the whole device if some are pinned, and frees them. Null
 * does nothing. */
void memx_vbar_destroy(memx_vbar_t* vbar);

/* Takes the next `size` bytes, aligned to 512. Maps nothing. ENOMEM: the VBAR is used up. */
int memx_vbar_alloc(memx_vbar_t* vbar, uint64_t size, uint64_t* address);

#define MEMX_VBAR_OFFLOADED (-1)

/* Maps the range's missing pages, and pins all of its pages. Pins count.
 *
 * Returns 0, an errno, or MEMX_VBAR_OFFLOADED if the range has no room and a temporary must serve.
 * Only 0 leaves anything pinned or newly mapped, and only 0 writes the signature.
 *
 * The signature is a serial for each page of the range, then zeros up to `capacity`. If it equals
 * the one under which the range was filled, the contents are still there. No serial is 0 or used
 * twice. size / page_size + 2 entries are always enough. With a capacity of 0, `signature` is not
 * used. ERANGE: any other capacity that is too small. */
int memx_vbar_fault(memx_vbar_t* vbar, uint64_t address, uint64_t size, uint64_t* signature,
                    size_t capacity);

/* For a caller that does not know the stream: evicting the range waits for the whole device. */
#define MEMX_VBAR_ANY_STREAM ((void*)-1)

/* Undoes one fault. Call it after queueing the work that uses the range on `stream`: eviction waits
 * for that work and no other. For two streams, fault and unpin twice. Does not wait, unless the
 * watermark has fallen below the range, which is then evicted.
 *
 * A failure leaves the range pinned. EINVAL: part of it is not pinned. EBUSY: `stream` is capturing
 * a graph, whose replays need the pages; unpin when the graph will not run again. */
int memx_vbar_unpin(memx_vbar_t* vbar, uint64_t address, uint64_t size, void* stream);

/* Gives the VBAR its device's highest priority, and lifts its watermark to the top. */
int memx_vbar_prioritize(memx_vbar_t* vbar);

/* Gives it the lowest. */
int memx_vbar_deprioritize(memx_vbar_t* vbar);

/* Sets the watermark, rounded up to a page, and evicts what lies above. It will not rise past this
 * until it is set again or the VBAR is prioritized. */
int memx_vbar_set_watermark(memx_vbar_t* vbar, uint64_t bytes);

/* Sets a floor, rounded up to a page, below which pressure cannot push the watermark. */
int memx_vbar_set_watermark_limit(memx_vbar_t* vbar, uint64_t bytes);

/* Lowers the watermark as memx_vbar_set_watermark() does, but not below the limit, until `bytes`
 * have been evicted. Sets *freed, which may be null, to how many were. */
int memx_vbar_free_memory(memx_vbar_t* vbar, uint64_t bytes, uint64_t* freed);

/* Evicts every page that is not pinned, whatever the limit. The watermark stays, so faults bring
 * them back, at the same addresses. `freed` may be null. */
int memx_vbar_release_pages(memx_vbar_t* vbar, uint64_t* freed);

typedef struct memx_vbar_info {
  size_t struct_size;

  uint64_t base; /* the first address */
  uint64_t size;
  uint64_t page_size;
  uint64_t page_count;

  uint64_t rank; /* 0 is the device's highest priority */
  uint64_t watermark_pages;
  uint64_t limit_pages;
  uint64_t loaded_bytes; /* resident pages */
  uint64_t pinned_bytes; /* those of them that are pinned */

  /* Since it was created. */
  uint64_t faults;
  uint64_t offloaded_faults;
  uint64_t evicted_bytes;
} memx_vbar_info_t;

int memx_vbar_get_info(const memx_vbar_t* vbar, memx_vbar_info_t* info);

#define MEMX_VBAR_RESIDENT 1U
#define MEMX_VBAR_PINNED 2U

/* Writes those bits for each page. ERANGE: `capacity` is below the page count. */
int memx_vbar_get_residency(const memx_vbar_t* vbar, uint8_t* pages, size_t capacity);

/* The next two take this in place of a device. They never load the driver. */
#define MEMX_VBAR_ALL_DEVICES (-1)

/* Sets the watermark limit of each of the device's VBARs to 0. */
int memx_vbar_reset_watermark_limits(int device);

/* Sets *loaded_bytes to the resident pages of all the device's VBARs, and writes a line about each
 * to `report`, cut to `capacity` bytes with its terminator. `report` may be null if that is 0. */
int memx_vbar_analyze(int device, uint64_t* loaded_bytes, char* report, size_t capacity);

/* ---- Devices -------------------------------------------------------------------------------- */

/* The number of GPUs. Having none is ENODEV with the cause, and sets *count to 0. */
int memx_gpu_count(int* count);

typedef struct memx_gpu_info {
  size_t struct_size;

  /* From the driver, for the whole card. */
  uint64_t free_bytes;
  uint64_t total_bytes;

  uint64_t budget_bytes;
  uint64_t headroom_bytes;
  uint64_t mapped_bytes;    /* resident pages of VBARs */
  uint64_t allocated_bytes; /* memx's other device memory */
} memx_gpu_info_t;

int memx_gpu_get_info(int device, memx_gpu_info_t* info);

/* Caps mapped_bytes + allocated_bytes. 0 gives the default, the whole card. This and the next call
 * evict at once, as far as pins and watermark limits allow. */
int memx_gpu_set_budget(int device, uint64_t bytes);

#define MEMX_GPU_DEFAULT_HEADROOM UINT64_MAX

/* Sets what VBAR pages leave free on the card for others: by default a sixteenth of it, and at most
 * 256 MiB. */
int memx_gpu_set_headroom(int device, uint64_t bytes);

/* Evicts VBAR pages until another allocator could take `bytes` and leave the headroom, or until no
 * more can go. Sets *freed, which may be null, to the bytes evicted. */
int memx_gpu_make_room(int device, uint64_t bytes, uint64_t* freed);

/* Waits for the whole device. */
int memx_gpu_synchronize(int device);

/* A stream that does not synchronise with the default one. A failure sets *out to null. */
int memx_gpu_stream_create(int device, void** out);

/* Its queued work still runs. Null does nothing. ENOENT: it is not from the call above. */
int memx_gpu_stream_destroy(int device, void* stream);

/* Waits for any stream of the device. */
int memx_gpu_stream_synchronize(int device, void* stream);

/* ---- Memory ---------------------------------------------------------------------------------
 *
 * Blocks are aligned to 256 bytes, and their contents are unspecified. A size of 0, like a failure,
 * gives the address 0, and freeing that does nothing. Freeing first waits for the whole device.
 * ENOENT: no such block of this device starts there. */

/* Device memory, for which VBAR pages are evicted. ENOMEM: it cannot fit the budget or the card. */
int memx_gpu_alloc(int device, size_t size, uint64_t* address);
int memx_gpu_free(int device, uint64_t address);

/* Page-locked host memory, which any device can use. It counts against the budget of memx_set(),
 * and starts memx. ENOMEM: the budget would have no room left to work in, or the driver refuses,
 * even after the cache of memx_ram_alloc() has been emptied. Freeing waits for all devices in use.
 */
int memx_gpu_alloc_pinned(int device, size_t size, void** out);
int memx_gpu_free_pinned(int device, void* data);

/* ---- Copies ---------------------------------------------------------------------------------
 *
 * Host memory may be of any kind. Unless it is pinned, by whatever means, it goes through 4 MiB of
 * pinned buffers for each concurrent call, so managed memory needs no hold. ENOMEM: the host's
 * budget has no room even for 256 KiB of them.
 *
 * EINVAL: a device range runs past the end of its VBAR or memx_gpu_alloc() block, or lies in pages
 * that are not pinned. Addresses from other allocators are not checked. A size of 0 does nothing.
 *
 * The calls without a stream use the default one, and are complete on return. */

int memx_gpu_upload(int device, uint64_t to, const void* from, size_t size);
int memx_gpu_download(int device, void* to, uint64_t from, size_t size);

/* A pinned source is read when the copy runs, and so at each replay of a graph. Any other has been
 * read on return, which may mean waiting for earlier staged copies; a graph replays the bytes that
 * it had then, from pinned memory that is kept until memx_gpu_release_captured(). */
int memx_gpu_upload_async(int device, uint64_t to, const void* from, size_t size, void* stream);

/* Waits for the copy unless `to` is pinned. EBUSY: it is not, and the stream is capturing. */
int memx_gpu_download_async(int device, void* to, uint64_t from, size_t size, void* stream);

/* Within the device. EINVAL: the ranges overlap. */
int memx_gpu_copy(int device, uint64_t to, uint64_t from, size_t size);
int memx_gpu_copy_async(int device, uint64_t to, uint64_t from, size_t size, void* stream);

/* memx_gpu_copy() between parts of two buffers. ERANGE: a part is not inside its buffer. */
int memx_gpu_copy_at(int device, uint64_t to, size_t to_size, size_t to_offset, uint64_t from,
                     size_t from_size, size_t from_offset, size_t size);

/* Frees the idle staging buffers, once their copies have run. They come back when needed. */
int memx_gpu_trim(int device);

/* Frees what captured uploads have kept, if anything, after waiting for the whole device. The
 * graphs that hold those uploads must not run again. */
int memx_gpu_release_captured(int device);

#ifdef __cplusplus
}
#endif

#endif /* MEMX_GPU_H */
