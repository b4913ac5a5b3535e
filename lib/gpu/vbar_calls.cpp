// The calls of memx/gpu.h for VBARs.
#include "capsule/printable.h"
#include "gpu/vbar.h"
#include "lib/arguments.h"
#include "lib/boundary.h"
#include "lib/gpu/devices.h"
#include "memx.h"

using namespace memx;
using gpu::Vbar;

static_assert(MEMX_VBAR_RESIDENT == gpu::kPageResident && MEMX_VBAR_PINNED == gpu::kPagePinned);

struct memx_vbar {
  std::unique_ptr<Vbar> vbar;
};

namespace {

constexpr size_t kFirstInfoSize = offsetof(memx_vbar_info_t, evicted_bytes) + sizeof(uint64_t);

template <class Body>
int on_vbar(const memx_vbar_t* handle, Body&& body) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(handle, "vbar"));
    MEMX_TRY(gpu::check_not_forked());
    if constexpr (std::is_void_v<decltype(body(*handle->vbar))>) {
      body(*handle->vbar);
      return {};
    } else {
      return body(*handle->vbar);
    }
  });
}

Status tell_freed(const Result<uint64_t>& bytes, uint64_t* freed) {
  if (freed != nullptr) *freed = bytes.ok() ? *bytes : 0;
  return bytes.status();
}

/// Those in use that `device` stands for.
Result<std::vector<gpu::DeviceSnapshot>> devices_meant(int device) {
  MEMX_TRY(gpu::check_not_forked());
  if (device < MEMX_VBAR_ALL_DEVICES) return fail(ENODEV, "there is no GPU {}", device);
  std::vector<gpu::DeviceSnapshot> devices = gpu::snapshot();
  if (device != MEMX_VBAR_ALL_DEVICES) {
    std::erase_if(devices, [device](const auto& seen) { return seen.ordinal != device; });
  }
  return devices;
}

std::string report_line(int device, const gpu::VbarSnapshot& vbar) {
  return fmt::format(
      "GPU {} rank {}: VBAR {}{}{}, {} of {} loaded, {} pinned, watermark {} of {} pages, limit "
      "{}, "
      "{} of {} faults offloaded\n",
      device, vbar.rank, vbar.id, vbar.name.empty() ? "" : " ", printable(vbar.name),
      format_size(vbar.resident_pages * vbar.page_bytes),
      format_size(vbar.pages.size() * vbar.page_bytes),
      format_size(vbar.pinned_pages * vbar.page_bytes), vbar.watermark_pages, vbar.pages.size(),
      vbar.limit_pages, vbar.offloaded_faults, vbar.faults);
}

}  // namespace

int memx_vbar_create(int device, uint64_t size, uint64_t page_size, const char* name,
                     memx_vbar_t** out) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out, "out"));
    *out = nullptr;
    MEMX_ASSIGN(auto opened, process_device(device));
    MEMX_ASSIGN(auto vbar,
                Vbar::create(std::move(opened), size, {page_size, name != nullptr ? name : ""}));
    *out = new memx_vbar{std::move(vbar)};
    return {};
  });
}

void memx_vbar_destroy(memx_vbar_t* vbar) {
  const NoFork no_fork;
  delete vbar;
}

int memx_vbar_alloc(memx_vbar_t* vbar, uint64_t size, uint64_t* address) {
  return on_vbar(vbar, [&](Vbar& self) -> Status {
    MEMX_TRY(check_not_null(address, "address"));
    *address = 0;
    MEMX_ASSIGN(const uint64_t offset, self.carve(size));
    *address = self.base() + offset;
    return {};
  });
}

int memx_vbar_fault(memx_vbar_t* vbar, uint64_t address, uint64_t size, uint64_t* signature,
                    size_t capacity) {
  bool offloaded = false;
  const int error = on_vbar(vbar, [&](Vbar& self) -> Status {
    MEMX_ASSIGN(const PageRange pages, self.pages_of(address - self.base(), size));
    if (capacity > 0) {
      MEMX_TRY(check_not_null(signature, "signature"));
      if (capacity < pages.count) {
        return fail(ERANGE, "the signature has {} entries, and the range has {} pages", capacity,
                    pages.count);
      }
    }
    MEMX_ASSIGN(const auto serials, self.fault(address - self.base(), size));
    offloaded = !serials;
    if (serials && capacity > 0) {
      std::fill(std::ranges::copy(*serials, signature).out, signature + capacity, 0);
    }
    return {};
  });
  return offloaded ? MEMX_VBAR_OFFLOADED : error;
}

int memx_vbar_unpin(memx_vbar_t* vbar, uint64_t address, uint64_t size, void* stream) {
  return on_vbar(vbar, [&](Vbar& self) {
    std::optional<gpu::cu::Stream> known;
    if (stream != MEMX_VBAR_ANY_STREAM) known = static_cast<gpu::cu::Stream>(stream);
    return self.unpin(address - self.base(), size, known);
  });
}

int memx_vbar_prioritize(memx_vbar_t* vbar) {
  return on_vbar(vbar, [](Vbar& self) { self.prioritize(); });
}

int memx_vbar_deprioritize(memx_vbar_t* vbar) {
  return on_vbar(vbar, [](Vbar& self) { self.deprioritize(); });
}

int memx_vbar_set_watermark(memx_vbar_t* vbar, uint64_t bytes) {
  return on_vbar(vbar, [&](Vbar& self) { return self.set_watermark(bytes); });
}

int memx_vbar_set_watermark_limit(memx_vbar_t* vbar, uint64_t bytes) {
  return on_vbar(vbar, [&](Vbar& self) { self.set_watermark_limit(bytes); });
}

int memx_vbar_free_memory(memx_vbar_t* vbar, uint64_t bytes, uint64_t* freed) {
  return on_vbar(vbar, [&](Vbar& self) { return tell_freed(self.free_memory(bytes), freed); });
}

int memx_vbar_release_pages(memx_vbar_t* vbar, uint64_t* freed) {
  return on_vbar(vbar, [&](Vbar& self) { return tell_freed(self.release_pages(), freed); });
}

int memx_vbar_get_info(const memx_vbar_t* vbar, memx_vbar_info_t* info) {
  return on_vbar(vbar, [&](const Vbar& self) -> Status {
    MEMX_TRY(check_not_null(info, "info"));
    const gpu::VbarSnapshot seen = self.snapshot();
    return fill_sized(*info,
                      {.struct_size = sizeof(memx_vbar_info_t),
                       .base = self.base(),
                       .size = seen.size_bytes,
                       .page_size = seen.page_bytes,
                       .page_count = seen.pages.size(),
                       .rank = seen.rank,
                       .watermark_pages = seen.watermark_pages,
                       .limit_pages = seen.limit_pages,
                       .loaded_bytes = seen.resident_pages * seen.page_bytes,
                       .pinned_bytes = seen.pinned_pages * seen.page_bytes,
                       .faults = seen.faults,
                       .offloaded_faults = seen.offloaded_faults,
                       .evicted_bytes = seen.evicted_pages * seen.page_bytes},
                      kFirstInfoSize);
  });
}

int memx_vbar_get_residency(const memx_vbar_t* vbar, uint8_t* pages, size_t capacity) {
  return on_vbar(vbar, [&](const Vbar& self) -> Status {
    MEMX_TRY(check_not_null(pages, "pages"));
    if (capacity < self.page_count()) {
      return fail(ERANGE, "the capacity is {}, and the VBAR has {} pages", capacity,
                  self.page_count());
    }
    std::ranges::copy(self.snapshot().pages, pages);
    return {};
  });
}

int memx_vbar_reset_watermark_limits(int device) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto devices, devices_meant(device));
    for (const gpu::DeviceSnapshot& seen : devices) {
      MEMX_ASSIGN(const auto opened, process_device(seen.ordinal));
      opened->vram().reset_watermark_limits();
    }
    return {};
  });
}

int memx_vbar_analyze(int device, uint64_t* loaded_bytes, char* report, size_t capacity) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(loaded_bytes, "loaded_bytes"));
    if (capacity > 0) MEMX_TRY(check_not_null(report, "report"));
    MEMX_ASSIGN(const auto devices, devices_meant(device));
    *loaded_bytes = 0;
    std::string text;
    for (const gpu::DeviceSnapshot& seen : devices) {
      *loaded_bytes += seen.mapped_bytes;
      for (const gpu::VbarSnapshot& vbar : seen.vbars) text += report_line(seen.ordinal, vbar);
    }
    if (capacity > 0) report[text.copy(report, capacity - 1)] = '\0';
    return {};
  });
}
