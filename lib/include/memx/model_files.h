/* What a model has besides its tensors: config and tokenizer files, and metadata. memx.h includes
 * this, and its rules apply. The calls give the same for a model and for the capsule built from it.
 *
 *   memx_file_info_t config = {.struct_size = sizeof config};
 *   if (memx_model_find_file(model, "config.json", &config) == 0) {
 *     char *text = calloc(config.size + 1, 1);
 *     memx_model_read_file(model, config.path, 0, config.size, text);
 *   }
 */
#ifndef MEMX_MODEL_FILES_H
#define MEMX_MODEL_FILES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct memx_model;

/* The pointers are valid until the model is closed. */
typedef struct memx_file_info {
  size_t struct_size;
  const char* path;     /* below the model's folder, with no "..": "unet/config.json" */
  const char* location; /* the file on disk that holds the bytes: itself, or its capsule */
  uint64_t size;
  uint64_t has_tensors; /* 1 for weights, 0 for a file that is carried along */
} memx_file_info_t;

/* 0 for null. */
size_t memx_model_file_count(const struct memx_model* model);

/* Describes a file by its index. Indices run in the order of paths.
 * ERANGE: `index` is not below memx_model_file_count(). */
int memx_model_file_at(const struct memx_model* model, size_t index, memx_file_info_t* info);

/* Describes a file by its path. ENOENT: the model has no such file. */
int memx_model_find_file(const struct memx_model* model, const char* path, memx_file_info_t* info);

/* Copies `size` bytes from `offset` in that file to `out`, which may be managed memory, and may be
 * null if `size` is 0. Stores to a writable model do not show here. Outside a capsule, a file that
 * is carried along must still be where and as it was when the model was opened.
 * ENOENT: no such file. ERANGE: the file ends first. EIO: it is damaged or has changed. */
int memx_model_read_file(const struct memx_model* model, const char* path, uint64_t offset,
                         size_t size, void* out);

/* Gives safetensors' __metadata__ or GGUF's keys and values, from the first file of weights, as a
 * JSON object in UTF-8: "{}" if there are none. The first call reads it. The text is ordinary
 * memory, outside the budget, and is valid until the model is closed. */
int memx_model_metadata(const struct memx_model* model, const char** json);

#ifdef __cplusplus
}
#endif

#endif /* MEMX_MODEL_FILES_H */
