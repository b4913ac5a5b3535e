// Archives: capsules of one tensor, with its descriptor in the tensor's attributes.
#include <limits>

#include "capsule/tensor.h"
#include "lib/boundary.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/capsule_pages.h"
#include "lib/runtime/lookup.h"
#include "uffd/transfer/workbench.h"

using namespace memx;
using namespace memx::runtime;

namespace {

constexpr const char* kVersionAttribute = "archive_version";
/// By MEMX_TENSOR_DTYPE_*.
constexpr const char* kDtypeNames[] = {"U8", "F16", "BF16", "F32", "I8", "U8", "I32"};

/// Calls `visit` with the name and the field of all that is stored of a descriptor.
template <class Desc, class Visit>
void for_each_field(Desc& desc, const Visit& visit) {
  visit("role", desc.role);
  visit("dtype", desc.dtype);
  visit("layout", desc.layout);
  visit("rank", desc.rank);
  visit("layer_index", desc.layer_index);
  visit("head_index", desc.head_index);
  for (uint32_t axis = 0; axis < kMaxRank; ++axis) {
    visit(fmt::format("shape{}", axis), desc.shape[axis]);
    visit(fmt::format("stride{}", axis), desc.stride[axis]);
  }
}

void describe(const Allocation& allocation, CapsuleWriter& writer) {
  const TensorDesc desc = allocation.tensor().value_or(TensorDesc());
  Tensor tensor{.name = "tensor",
                .dtype = kDtypeNames[desc.dtype],
                .shape = {desc.shape, desc.shape + desc.rank},
                .size = allocation.size()};
  // A descriptor need not match the size, but a capsule's tensor must.
  if (!check_shape(tensor).ok()) {
    tensor.dtype = "U8";
    tensor.shape = {tensor.size};
  }
  Attributes attributes{{kVersionAttribute, MEMX_ARCHIVE_VERSION}};
  for_each_field(desc, [&](const std::string& name, uint64_t value) { attributes[name] = value; });
  writer.add_tensor(std::move(tensor), std::move(attributes));
}

Result<TensorDesc> stored_descriptor(const Capsule& capsule) {
  const Attributes& attributes = capsule.attributes(0);
  const auto version = attributes.find(kVersionAttribute);
  if (capsule.tensors().size() != 1 || version == attributes.end()) {
    return fail(EINVAL, "is a capsule, but not an archive of one allocation");
  }
  if (version->second != MEMX_ARCHIVE_VERSION) {
    return fail(EINVAL, "has archive version {}, and this memx reads {}", version->second,
                MEMX_ARCHIVE_VERSION);
  }
  const Tensor& tensor = capsule.tensors().front();
  if (tensor.offset != 0 || tensor.size == 0 ||
      divide_up(tensor.size, kPageSize) != capsule.page_count()) {
    return fail(EINVAL, "the tensor's size does not match the number of pages");
  }
  TensorDesc desc{};
  bool complete = true;
  for_each_field(desc, [&]<class Field>(const std::string& name, Field& field) {
    const auto found = attributes.find(name);
    complete &= found != attributes.end() && found->second <= std::numeric_limits<Field>::max();
    if (complete) field = static_cast<Field>(found->second);
  });
  if (!complete) return fail(EINVAL, "the stored descriptor is incomplete");
  if (desc.role == MEMX_TENSOR_ROLE_UNKNOWN) desc.role = MEMX_TENSOR_ROLE_WEIGHT;
  if (desc.layout == MEMX_TENSOR_LAYOUT_UNKNOWN) desc.layout = MEMX_TENSOR_LAYOUT_ROW_MAJOR;
  return read_descriptor(&desc);
}

Status fill(const Allocation& allocation, const Capsule& capsule) {
  Workbench& bench = Workbench::of_this_thread();
  const auto adopt = [&](uint64_t page, EncodedPage stored) {
    // A page that cannot be decoded is an error now, and not a SIGBUS at its first touch.
    const Status decoded = bench.decoder.decode(stored, bench.scratch);
    if (!decoded.ok()) return decoded.in(fmt::format("{}: page {}", capsule.path(), page));
    return allocation.adopt(page, stored, Space::Origin::kImported);
  };
  return read_pages(capsule, allocation.pages(), adopt).status();
}

}  // namespace

int memx_runtime_context_export_archive(memx_runtime_context_t* ctx, void* ptr, const char* path,
                                        uint64_t* out_bytes) {
  tell(out_bytes, 0);
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const std::string name, read_path(path));
    MEMX_ASSIGN(const auto allocation, find_owned(ctx, ptr));
    MEMX_ASSIGN(CapsuleWriter writer, CapsuleWriter::create(name, sys::Existing::kReplace));
    force_compress(*allocation, allocation->pages());
    MEMX_TRY(as_io_failure(write_pages(*allocation, writer)));
    describe(*allocation, writer);
    const Result<uint64_t> size = writer.finish();
    if (size.ok()) tell(out_bytes, *size);
    return as_io_failure(size.status());
  });
}

int memx_runtime_context_import_archive(memx_runtime_context_t* ctx, const char* path,
                                        const memx_runtime_tensor_desc_t* desc, void** out_ptr,
                                        size_t* out_size) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto context, Context::find(ctx));
    MEMX_TRY(check_not_null(out_ptr, "out_ptr"));
    MEMX_ASSIGN(const std::string name, read_path(path));
    MEMX_ASSIGN(const auto capsule, Capsule::open(name, kSmallIndexCache));
    const Result<TensorDesc> stored = stored_descriptor(*capsule);
    MEMX_TRY(stored.status().in(name));
    const bool overrides = desc != nullptr && desc->struct_size >= sizeof *desc;
    MEMX_ASSIGN(TensorDesc tensor, overrides ? read_descriptor(desc) : stored);
    tensor.flags = kColdFlags;

    const uint64_t size = capsule->tensors().front().size;
    MEMX_ASSIGN(const auto allocation, Allocation::create({context, size, kPageSize, tensor}));
    cool(*allocation, allocation->pages());
    MEMX_TRY(fill(*allocation, *capsule));
    MEMX_TRY(allocation->publish());
    *out_ptr = allocation->data();
    if (out_size != nullptr) *out_size = size;
    return {};
  });
}
