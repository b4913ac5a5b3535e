/* Writing tensors from memory into a capsule, which memx_model_open() reads. memx.h includes this,
 * and its rules apply, but a writer is for one thread at a time. None of this starts memx.
 *
 *   memx_writer_t *writer;
 *   if (memx_writer_open("state.memx", &writer) == 0) {
 *     if (memx_writer_add(writer, &tensor) == 0) memx_writer_finish(writer);
 *     memx_writer_close(writer);
 *   }
 */
#ifndef MEMX_CAPSULE_WRITER_H
#define MEMX_CAPSULE_WRITER_H

#ifdef __cplusplus
extern "C" {
#endif

struct memx_tensor_info;
typedef struct memx_writer memx_writer_t;

/* Nothing changes at `path` before memx_writer_finish(). A failure sets *out to null. A writer
 * takes about 1 MiB outside the budget, whatever the size of the tensors. */
int memx_writer_open(const char* path, memx_writer_t** out);

/* Compresses and writes a tensor, whose bytes may be managed memory and are not needed afterwards.
 * EINVAL: the shape does not come to the size. After any other failure the writer can only be
 * closed. */
int memx_writer_add(memx_writer_t* writer, const struct memx_tensor_info* tensor);

/* Puts the whole capsule on the disk and gives it its name, in place of any file there. A model
 * that has the old file open goes on reading that. EINVAL: two tensors have one name, or the writer
 * has finished already. */
int memx_writer_finish(memx_writer_t* writer);

/* Frees the writer, and drops what it has not finished. Null does nothing. */
void memx_writer_close(memx_writer_t* writer);

#ifdef __cplusplus
}
#endif

#endif /* MEMX_CAPSULE_WRITER_H */
