#include "lib/runtime/context.h"

#include <algorithm>
#include <unordered_map>

#include "lib/process.h"

namespace memx::runtime {
namespace {

struct Handles {
  std::mutex mutex;
  std::unordered_map<const memx_runtime_context_t*, std::shared_ptr<Context>> contexts;
  /// Far from any address and from small numbers, so that garbage does not pass for a handle.
  uintptr_t next = uintptr_t{0x4d58} << 48;
};

// Never destroyed: memory is freed during exit.
Handles& handles() {
  static auto* const all = new Handles;
  return *all;
}

Status no_such_context() { return fail(EINVAL, "the context is null, destroyed or not a context"); }

}  // namespace

memx_runtime_context_t* Context::create(std::string name) {
  auto context = std::make_shared<Context>(std::move(name));
  Handles& all = handles();
  const std::lock_guard lock(all.mutex);
  all.next += alignof(std::max_align_t);
  auto* const handle = reinterpret_cast<memx_runtime_context_t*>(all.next);
  all.contexts.emplace(handle, std::move(context));
  return handle;
}

Result<std::shared_ptr<Context>> Context::find(const memx_runtime_context_t* handle) {
  MEMX_TRY(running_pager().status());
  Handles& all = handles();
  const std::lock_guard lock(all.mutex);
  const auto found = all.contexts.find(handle);
  if (found == all.contexts.end()) return no_such_context();
  return found->second;
}

Status Context::destroy(const memx_runtime_context_t* handle) {
  MEMX_ASSIGN(const auto context, find(handle));
  MEMX_TRY(context->close());
  Handles& all = handles();
  const std::lock_guard lock(all.mutex);
  all.contexts.erase(handle);
  return {};
}

std::map<const memx_runtime_context_t*, std::shared_ptr<Context>> Context::all() {
  const std::lock_guard lock(handles().mutex);
  return {handles().contexts.begin(), handles().contexts.end()};
}

Status Context::close() {
  const std::lock_guard lock(mutex_);
  if (closed_) return no_such_context();
  if (const uint64_t count = stats_.allocations_live + reservations_; count > 0) {
    return fail(EBUSY, "context \"{}\" still has {} allocations; free them first", name_, count);
  }
  closed_ = true;
  return {};
}

memx_runtime_context_stats_t Context::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void Context::set_quota(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  stats_.quota_bytes = bytes;
}

Result<uint64_t> Context::reserve(uint64_t size, uint64_t replaced) {
  const std::lock_guard lock(mutex_);
  if (closed_) return no_such_context();
  const uint64_t quota = stats_.quota_bytes;
  const uint64_t others =
      stats_.bytes_in_use - std::min(replaced, stats_.bytes_in_use) + reserved_bytes_;
  if (quota != 0 && (size > quota || others > quota - size)) {
    ++stats_.allocation_failures_quota;
    return fail(ENOMEM,
                "context \"{}\": {} bytes on top of {} exceed its quota of {}; free some or raise "
                "the quota",
                name_, size, others, quota);
  }
  const uint64_t growth = size - std::min(size, replaced);
  ++reservations_;
  reserved_bytes_ += growth;
  return growth;
}

void Context::release(uint64_t reserved, const Usage& removed, const Usage& added) {
  const std::lock_guard lock(mutex_);
  --reservations_;
  reserved_bytes_ -= reserved;
  apply(removed, added);
}

void Context::account(const Usage& removed, const Usage& added) {
  const std::lock_guard lock(mutex_);
  apply(removed, added);
}

void Context::count_pressure_event() {
  const std::lock_guard lock(mutex_);
  ++stats_.pressure_events;
}

void Context::apply(const Usage& removed, const Usage& added) {
  stats_.allocations_total += added.allocations;
  stats_.allocations_live += added.allocations - removed.allocations;
  stats_.bytes_in_use += added.bytes - removed.bytes;
  stats_.tensor_allocations_live += added.tensors - removed.tensors;
  stats_.tensor_bytes_in_use += added.tensor_bytes - removed.tensor_bytes;
  stats_.weight_bytes_in_use += added.weight_bytes - removed.weight_bytes;
  stats_.kv_cache_bytes_in_use += added.kv_cache_bytes - removed.kv_cache_bytes;
  stats_.hot_bytes_in_use += added.hot_bytes - removed.hot_bytes;
  stats_.no_compress_bytes_in_use += added.no_compress_bytes - removed.no_compress_bytes;
  stats_.peak_bytes_in_use = std::max(stats_.peak_bytes_in_use, stats_.bytes_in_use);
}

}  // namespace memx::runtime
