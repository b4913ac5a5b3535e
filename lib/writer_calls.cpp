// The memx_writer_* calls.
#include "capsule/capsule_writer.h"
#include "capsule/tensor.h"
#include "core/fork_lock.h"
#include "lib/arguments.h"
#include "lib/boundary.h"

using namespace memx;

struct memx_writer {
  explicit memx_writer(CapsuleWriter opened) : capsule(std::move(opened)) {}

  CapsuleWriter capsule;
  Encoder encoder;
  uint64_t page_count = 0;
  /// False after finishing, and from when a tensor has begun until all of it is written.
  bool is_ready = true;
};

namespace {

constexpr size_t kFirstTensorInfoSize = offsetof(memx_tensor_info_t, size) + sizeof(size_t);

Status check_ready(const memx_writer* writer) {
  MEMX_TRY(check_not_null(writer, "writer"));
  return writer->is_ready ? Status() : fail(EINVAL, "the writer has finished or failed; close it");
}

Result<Tensor> describe(const memx_tensor_info_t* given) {
  MEMX_TRY(check_not_null(given, "tensor"));
  MEMX_TRY(check_struct_size(given->struct_size, kFirstTensorInfoSize));
  MEMX_TRY(check_not_null(given->name, "name"));
  MEMX_TRY(check_not_null(given->dtype, "dtype"));
  if (given->rank > 0) MEMX_TRY(check_not_null(given->shape, "shape"));
  if (given->size > 0) MEMX_TRY(check_not_null(given->data, "data"));
  Tensor tensor{.name = given->name,
                .dtype = given->dtype,
                .shape = {given->shape, given->shape + given->rank},
                .size = given->size};
  MEMX_TRY(check_shape(tensor));
  return tensor;
}

Status append_pages(memx_writer& writer, Bytes bytes, Hint hint) {
  // The encoder may read a page twice, and the copy cannot change in between.
  std::vector<std::byte> page(kPageSize);
  for (size_t done = 0; done < bytes.size(); done += kPageSize) {
    const Bytes part = bytes.subspan(done, std::min(kPageSize, bytes.size() - done));
    std::fill(std::ranges::copy(part, page.begin()).out, page.end(), std::byte{0});
    MEMX_TRY(writer.capsule.append(writer.encoder.encode(page, hint)));
    ++writer.page_count;
  }
  return {};
}

}  // namespace

int memx_writer_open(const char* path, memx_writer_t** out) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out, "out"));
    *out = nullptr;
    MEMX_TRY(check_not_null(path, "path"));
    MEMX_ASSIGN(CapsuleWriter capsule, CapsuleWriter::create(path, sys::Existing::kReplace));
    *out = new memx_writer(std::move(capsule));
    return {};
  });
}

int memx_writer_add(memx_writer_t* writer, const memx_tensor_info_t* tensor) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_ready(writer));
    MEMX_ASSIGN(Tensor described, describe(tensor));
    described.offset = writer->page_count * kPageSize;
    writer->is_ready = false;
    MEMX_TRY(append_pages(*writer, {static_cast<const std::byte*>(tensor->data), tensor->size},
                          {element_of(described.dtype), Role::kWeight}));
    writer->capsule.add_tensor(std::move(described));
    writer->is_ready = true;
    return {};
  });
}

int memx_writer_finish(memx_writer_t* writer) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_ready(writer));
    writer->is_ready = false;
    return writer->capsule.finish().status();
  });
}

void memx_writer_close(memx_writer_t* writer) {
  const NoFork no_fork;
  delete writer;
}
