// The memx_model_* calls.
#include "lib/arguments.h"
#include "lib/boundary.h"
#include "lib/model.h"
#include "lib/process.h"

using memx::check_not_null;
using memx::Model;
using memx::Status;
using memx::unwrap;

namespace {

constexpr size_t kFirstTensorInfoSize = offsetof(memx_tensor_info_t, size) + sizeof(size_t);
constexpr size_t kFirstFileInfoSize = offsetof(memx_file_info_t, has_tensors) + sizeof(uint64_t);

template <class Handle, class Body>
int with_model(Handle* handle, Body body) {
  return memx::guarded([&]() -> Status {
    MEMX_TRY(check_not_null(handle, "model"));
    MEMX_TRY(memx::running_pager().status());
    return body(*unwrap(handle));
  });
}

Status describe(const memx::Result<memx_tensor_info_t>& tensor, memx_tensor_info_t* info) {
  MEMX_TRY(check_not_null(info, "info"));
  MEMX_TRY(tensor.status());
  return memx::fill_sized(*info, *tensor, kFirstTensorInfoSize);
}

Status describe(const memx::Result<memx_file_info_t>& file, memx_file_info_t* info) {
  MEMX_TRY(check_not_null(info, "info"));
  MEMX_TRY(file.status());
  return memx::fill_sized(*info, *file, kFirstFileInfoSize);
}

}  // namespace

int memx_model_open(const char* path, uint32_t flags, memx_model_t** out) {
  return memx::guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out, "out"));
    *out = nullptr;
    MEMX_TRY(check_not_null(path, "path"));
    if (const uint32_t unknown = flags & ~MEMX_MODEL_WRITABLE) {
      return memx::fail(EINVAL, "{}: memx {} does not know the flags {:#x}", path, MEMX_VERSION,
                        unknown);
    }
    MEMX_ASSIGN(auto model, Model::open(path, (flags & MEMX_MODEL_WRITABLE) != 0));
    *out = reinterpret_cast<memx_model_t*>(model.release());
    return {};
  });
}

void memx_model_close(memx_model_t* model) {
  const memx::NoFork no_fork;
  if (!memx::pager_is_lost()) delete unwrap(model);
}

int memx_model_data(const memx_model_t* model, const char* tensor, void** data, size_t* size) {
  return with_model(model, [&](const Model& open) -> Status {
    MEMX_TRY(check_not_null(tensor, "tensor"));
    MEMX_TRY(check_not_null(data, "data"));
    MEMX_ASSIGN(const memx_tensor_info_t info, open.find_tensor(tensor));
    *data = info.data;
    if (size != nullptr) *size = info.size;
    return {};
  });
}

size_t memx_model_tensor_count(const memx_model_t* model) {
  return model == nullptr ? 0 : unwrap(model)->tensor_count();
}

int memx_model_tensor_at(const memx_model_t* model, size_t index, memx_tensor_info_t* info) {
  return with_model(model,
                    [&](const Model& open) { return describe(open.tensor_at(index), info); });
}

int memx_model_find_tensor(const memx_model_t* model, const char* name, memx_tensor_info_t* info) {
  return with_model(model, [&](const Model& open) {
    MEMX_TRY(check_not_null(name, "name"));
    return describe(open.find_tensor(name), info);
  });
}

size_t memx_model_file_count(const memx_model_t* model) {
  return model == nullptr ? 0 : unwrap(model)->file_count();
}

int memx_model_file_at(const memx_model_t* model, size_t index, memx_file_info_t* info) {
  return with_model(model, [&](const Model& open) { return describe(open.file_at(index), info); });
}

int memx_model_find_file(const memx_model_t* model, const char* path, memx_file_info_t* info) {
  return with_model(model, [&](const Model& open) -> Status {
    MEMX_TRY(check_not_null(path, "path"));
    MEMX_ASSIGN(const size_t index, open.find_file(path));
    return describe(open.file_at(index), info);
  });
}

int memx_model_read_file(const memx_model_t* model, const char* path, uint64_t offset, size_t size,
                         void* out) {
  return with_model(model, [&](const Model& open) {
    MEMX_TRY(check_not_null(path, "path"));
    if (size != 0) MEMX_TRY(check_not_null(out, "out"));
    return open.read_file(path, offset, {static_cast<std::byte*>(out), size});
  });
}

int memx_model_metadata(const memx_model_t* model, const char** json) {
  return with_model(model, [&](const Model& open) -> Status {
    MEMX_TRY(check_not_null(json, "json"));
    MEMX_ASSIGN(*json, open.metadata());
    return {};
  });
}

int memx_model_prefetch(memx_model_t* model, const void* data, size_t size) {
  return with_model(model, [&](Model& open) { return open.prefetch(data, size); });
}

int memx_model_hold(memx_model_t* model, const void* data, size_t size) {
  return with_model(model, [&](Model& open) { return open.hold(data, size); });
}

int memx_model_release(memx_model_t* model, const void* data, size_t size) {
  return with_model(model, [&](Model& open) { return open.release(data, size); });
}

int memx_model_copy(const memx_model_t* model, const void* data, size_t size, void* out) {
  return with_model(model, [&](const Model& open) {
    if (size != 0) MEMX_TRY(check_not_null(out, "out"));
    return open.copy(data, size, out);
  });
}

int memx_model_is_unchanged(const memx_model_t* model, const void* data, size_t size,
                            int* unchanged) {
  return with_model(model, [&](const Model& open) -> Status {
    MEMX_TRY(check_not_null(unchanged, "unchanged"));
    MEMX_ASSIGN(*unchanged, open.is_unchanged(data, size));
    return {};
  });
}

int memx_model_sleep(memx_model_t* model, uint32_t depth) {
  return with_model(model, [&](Model& open) { return open.sleep(depth); });
}

int memx_model_wake(memx_model_t* model) {
  return with_model(model, [](Model& open) { return open.wake(); });
}
