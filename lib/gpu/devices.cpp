#include "lib/gpu/devices.h"

#include <map>

#include "lib/process.h"
#include "lib/publisher.h"
#include "memx.h"

namespace memx {
namespace {

Status charge(uint64_t bytes) {
  MEMX_ASSIGN(Pager* const pager, process_pager());
  return pager->charge_pinned(bytes);
}

void refund(uint64_t bytes) {
  if (const Result<Pager*> pager = running_pager(); pager.ok()) (*pager)->refund_pinned(bytes);
}

}  // namespace

Result<std::shared_ptr<gpu::Device>> process_device(int ordinal) {
  // First, since it refuses a forked child, where the mutex may be locked for ever.
  MEMX_TRY(gpu::load_driver());
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  // Never destroyed: tensors are freed during exit.
  static auto* const devices = new std::map<int, std::shared_ptr<gpu::Device>>;
  if (const auto known = devices->find(ordinal); known != devices->end()) return known->second;
  MEMX_ASSIGN(auto device, gpu::Device::open(ordinal, {charge, refund, memx_ram_release}));
  start_publisher();
  return devices->emplace(ordinal, std::move(device)).first->second;
}

}  // namespace memx
