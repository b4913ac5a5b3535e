#include "gpu/device.h"

#include <algorithm>
#include <map>

namespace memx::gpu {
namespace {

struct Registry {
  /// Held through the driver's calls, which can take seconds.
  std::mutex opening_mutex;
  std::map<int, std::weak_ptr<Device>> by_ordinal;
  /// Apart from those, so that a monitor neither waits nor ends up destroying a device.
  std::mutex alive_mutex;
  std::vector<Device*> alive;
};

/// Never destroyed: devices are used during exit. Only for use once the driver is loaded.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

Result<std::shared_ptr<Device>> Device::open(int ordinal, HostBudget budget) {
  MEMX_TRY(load_driver());
  const std::lock_guard lock(registry().opening_mutex);
  auto& known = registry().by_ordinal;
  if (const auto entry = known.find(ordinal); entry != known.end()) {
    if (std::shared_ptr<Device> device = entry->second.lock()) return device;
  }
  MEMX_ASSIGN(std::unique_ptr<Context> context, Context::retain(ordinal));
  MEMX_ASSIGN(const MemoryInfo card, context->memory_info());
  std::shared_ptr<Device> device(
      new Device(std::move(context), std::move(budget), card.total_bytes));
  known[ordinal] = device;
  return device;
}

Device::Device(std::unique_ptr<Context> context, HostBudget budget, uint64_t total_bytes)
    : context_(std::move(context)),
      host_budget_(std::move(budget)),
      vram_(*context_, total_bytes),
      transfers_(*context_, host_budget_, vram_) {
  const std::lock_guard lock(registry().alive_mutex);
  registry().alive.push_back(this);
}

Device::~Device() {
  if (!driver_loaded()) return;
  const std::lock_guard lock(registry().alive_mutex);
  std::erase(registry().alive, this);
}

Result<PinnedBuffer> Device::allocate_pinned(size_t size) {
  MEMX_TRY(check_not_forked());
  Result<PinnedBuffer> buffer = PinnedBuffer::allocate(*context_, host_budget_, size);
  if (buffer.status().code() != ENOMEM) return buffer;
  transfers_.trim();
  return PinnedBuffer::allocate(*context_, host_budget_, size);
}

std::vector<DeviceSnapshot> snapshot() {
  std::vector<DeviceSnapshot> devices;
  if (!driver_loaded()) return devices;
  const std::lock_guard lock(registry().alive_mutex);
  for (Device* device : registry().alive) devices.push_back(device->vram().snapshot());
  std::ranges::sort(devices, {}, &DeviceSnapshot::ordinal);
  return devices;
}

}  // namespace memx::gpu
