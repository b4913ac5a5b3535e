// The calls of memx/gpu.h for devices, their memory and copies.
#include <map>

#include "lib/arguments.h"
#include "lib/boundary.h"
#include "lib/gpu/devices.h"
#include "memx.h"

using namespace memx;
using gpu::Device;

namespace {

constexpr size_t kFirstInfoSize = offsetof(memx_gpu_info_t, allocated_bytes) + sizeof(uint64_t);

template <class Body>
int on_device(int ordinal, Body&& body) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto device, process_device(ordinal));
    return body(*device);
  });
}

/// Owns what callers have been given, by its device and address. Thread-safe.
template <class Owner>
class Lent {
 public:
  static Lent& instance() {
    static auto* const lent = new Lent;
    return *lent;
  }

  void add(int device, uint64_t address, Owner owner) {
    const std::lock_guard lock(mutex_);
    owners_.emplace(std::pair(device, address), std::move(owner));
  }

  /// Destroys the owner, unless `prepare` fails. `source` names the call that made it.
  template <class Prepare>
  Status destroy(int device, uint64_t address, std::string_view source, Prepare prepare) {
    std::unique_lock lock(mutex_);
    auto entry = owners_.extract({device, address});
    lock.unlock();
    if (!entry) return fail(ENOENT, "{:#x} is not from {}() on GPU {}", address, source, device);
    Status prepared = prepare();
    if (prepared.ok()) return prepared;
    lock.lock();
    owners_.insert(std::move(entry));
    return prepared;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<int, uint64_t>, Owner> owners_;
};

/// Sets *out to nothing, and then to what `make` gives.
template <class Out, class Make>
int produce(int ordinal, Out* out, std::string_view name, Make make) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out, name));
    *out = {};
    MEMX_ASSIGN(const auto device, process_device(ordinal));
    MEMX_ASSIGN(*out, make(*device));
    return {};
  });
}

Status synchronize_all() {
  for (const gpu::DeviceSnapshot& in_use : gpu::snapshot()) {
    MEMX_ASSIGN(const auto device, process_device(in_use.ordinal));
    MEMX_TRY(device->context().synchronize());
  }
  return {};
}

uint64_t number(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }
gpu::cu::Stream as_stream(void* stream) { return static_cast<gpu::cu::Stream>(stream); }

/// After a call that queued a copy on the default stream.
int complete(int device, int queued) {
  return queued != 0 ? queued : memx_gpu_stream_synchronize(device, nullptr);
}

Status check_part(std::string_view buffer, uint64_t address, size_t buffer_size, size_t offset,
                  size_t size) {
  if (buffer_size <= UINT64_MAX - address && offset <= buffer_size &&
      size <= buffer_size - offset) {
    return {};
  }
  return fail(ERANGE, "{} bytes at offset {} are not inside the {} of {} bytes", size, offset,
              buffer, buffer_size);
}

}  // namespace

int memx_gpu_count(int* count) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(count, "count"));
    *count = 0;
    MEMX_ASSIGN(*count, gpu::device_count());
    return *count > 0 ? Status() : fail(ENODEV, "the driver shows no GPU");
  });
}

int memx_gpu_get_info(int device, memx_gpu_info_t* info) {
  return on_device(device, [&](Device& opened) -> Status {
    MEMX_TRY(check_not_null(info, "info"));
    MEMX_ASSIGN(const gpu::MemoryInfo card, opened.context().memory_info());
    const gpu::DeviceSnapshot ours = opened.vram().snapshot();
    return fill_sized(*info,
                      {.struct_size = sizeof(memx_gpu_info_t),
                       .free_bytes = card.free_bytes,
                       .total_bytes = card.total_bytes,
                       .budget_bytes = ours.budget_bytes,
                       .headroom_bytes = ours.headroom_bytes,
                       .mapped_bytes = ours.mapped_bytes,
                       .allocated_bytes = ours.allocated_bytes},
                      kFirstInfoSize);
  });
}

int memx_gpu_set_budget(int device, uint64_t bytes) {
  return on_device(device, [&](Device& opened) {
    return opened.vram().set_budget(bytes == 0 ? std::nullopt : std::optional(bytes));
  });
}

int memx_gpu_set_headroom(int device, uint64_t bytes) {
  return on_device(device, [&](Device& opened) {
    return opened.vram().set_headroom(bytes == MEMX_GPU_DEFAULT_HEADROOM ? std::nullopt
                                                                         : std::optional(bytes));
  });
}

int memx_gpu_make_room(int device, uint64_t bytes, uint64_t* freed) {
  uint64_t unwanted = 0;
  return produce(device, freed != nullptr ? freed : &unwanted, "freed",
                 [&](Device& opened) { return opened.vram().make_room(bytes); });
}

int memx_gpu_synchronize(int device) {
  return on_device(device, [](Device& opened) { return opened.context().synchronize(); });
}

int memx_gpu_stream_create(int device, void** out) {
  return produce(device, out, "out", [&](Device& opened) -> Result<void*> {
    MEMX_ASSIGN(gpu::Stream stream, gpu::Stream::create(opened.context()));
    void* const handle = stream.get();
    Lent<gpu::Stream>::instance().add(device, number(handle), std::move(stream));
    return handle;
  });
}

int memx_gpu_stream_destroy(int device, void* stream) {
  if (stream == nullptr) return 0;
  return on_device(device, [&](Device&) {
    return Lent<gpu::Stream>::instance().destroy(device, number(stream), "memx_gpu_stream_create",
                                                 [] { return Status(); });
  });
}

int memx_gpu_stream_synchronize(int device, void* stream) {
  return on_device(device,
                   [&](Device& opened) { return opened.context().synchronize(as_stream(stream)); });
}

int memx_gpu_alloc(int device, size_t size, uint64_t* address) {
  return produce(device, address, "address", [&](Device& opened) -> Result<uint64_t> {
    if (size == 0) return uint64_t{0};
    MEMX_ASSIGN(gpu::DeviceBuffer buffer, opened.vram().allocate(size));
    const uint64_t start = buffer.address();
    Lent<gpu::DeviceBuffer>::instance().add(device, start, std::move(buffer));
    return start;
  });
}

int memx_gpu_free(int device, uint64_t address) {
  if (address == 0) return 0;
  return on_device(device, [&](Device& opened) {
    return Lent<gpu::DeviceBuffer>::instance().destroy(
        device, address, "memx_gpu_alloc", [&] { return opened.context().synchronize(); });
  });
}

int memx_gpu_alloc_pinned(int device, size_t size, void** out) {
  return produce(device, out, "out", [&](Device& opened) -> Result<void*> {
    if (size == 0) return nullptr;
    MEMX_ASSIGN(gpu::PinnedBuffer buffer, opened.allocate_pinned(size));
    void* const data = buffer.data();
    Lent<gpu::PinnedBuffer>::instance().add(device, number(data), std::move(buffer));
    return data;
  });
}

int memx_gpu_free_pinned(int device, void* data) {
  if (data == nullptr) return 0;
  return on_device(device, [&](Device&) {
    return Lent<gpu::PinnedBuffer>::instance().destroy(device, number(data),
                                                       "memx_gpu_alloc_pinned", synchronize_all);
  });
}

int memx_gpu_upload_async(int device, uint64_t to, const void* from, size_t size, void* stream) {
  return on_device(device, [&](Device& opened) {
    return opened.transfers().upload(to, {static_cast<const std::byte*>(from), size},
                                     as_stream(stream));
  });
}

int memx_gpu_download_async(int device, void* to, uint64_t from, size_t size, void* stream) {
  return on_device(device, [&](Device& opened) {
    return opened.transfers().download({static_cast<std::byte*>(to), size}, from,
                                       as_stream(stream));
  });
}

int memx_gpu_copy_async(int device, uint64_t to, uint64_t from, size_t size, void* stream) {
  return on_device(device, [&](Device& opened) {
    return opened.transfers().copy(to, from, size, as_stream(stream));
  });
}

int memx_gpu_upload(int device, uint64_t to, const void* from, size_t size) {
  return complete(device, memx_gpu_upload_async(device, to, from, size, nullptr));
}

int memx_gpu_download(int device, void* to, uint64_t from, size_t size) {
  return complete(device, memx_gpu_download_async(device, to, from, size, nullptr));
}

int memx_gpu_copy(int device, uint64_t to, uint64_t from, size_t size) {
  return complete(device, memx_gpu_copy_async(device, to, from, size, nullptr));
}

int memx_gpu_copy_at(int device, uint64_t to, size_t to_size, size_t to_offset, uint64_t from,
                     size_t from_size, size_t from_offset, size_t size) {
  const int checked = guarded([&] {
    MEMX_TRY(check_part("destination", to, to_size, to_offset, size));
    return check_part("source", from, from_size, from_offset, size);
  });
  return checked != 0 ? checked : memx_gpu_copy(device, to + to_offset, from + from_offset, size);
}

int memx_gpu_trim(int device) {
  return on_device(device, [](Device& opened) {
    opened.transfers().trim();
    return Status();
  });
}

int memx_gpu_release_captured(int device) {
  return on_device(device, [](Device& opened) { return opened.transfers().release_captured(); });
}
