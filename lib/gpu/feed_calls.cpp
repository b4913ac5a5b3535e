// The calls of memx/gpu_model.h that bind a VBAR to tensors.
#include "capsule/tensor.h"
#include "core/host/settings.h"
#include "core/must_finish.h"
#include "gpu/feed/feed.h"
#include "lib/arguments.h"
#include "lib/boundary.h"
#include "lib/gpu/devices.h"
#include "lib/model.h"
#include "lib/process.h"
#include "lib/runtime/allocation.h"
#include "lib/runtime/lifecycle.h"

using memx::check_not_null;
using memx::fail;
using memx::Result;
using memx::Status;
using memx::unwrap;
using memx::gpu::Feed;
using memx::gpu::HostTensor;

struct memx_vbar_feed {
  /// Leads the messages of failures.
  std::string name;
  /// Sources that are allocations of the runtime, which so outlast a shutdown.
  std::vector<std::shared_ptr<memx::runtime::Allocation>> allocations;
  std::unique_ptr<Feed> feed;
};

namespace {

constexpr size_t kFirstOptionsSize = offsetof(memx_vbar_bind_options_t, pool_bytes) + 8;
constexpr size_t kFirstStatsSize = offsetof(memx_vbar_feed_stats_t, packed_bytes) + 8;

Result<memx_vbar_bind_options_t> read_options(const memx_vbar_bind_options_t* given) {
  memx_vbar_bind_options_t options{};
  if (given == nullptr) return options;
  MEMX_TRY(memx::check_struct_size(given->struct_size, kFirstOptionsSize));
  std::memcpy(&options, given, std::min(given->struct_size, sizeof options));
  if (const uint32_t unknown = options.flags & ~(MEMX_VBAR_CPU_DECODE | MEMX_VBAR_NO_POOL)) {
    return fail(EINVAL, "memx {} does not know the flags {:#x}", MEMX_VERSION, unknown);
  }
  return options;
}

Result<HostTensor> source_of(const memx_vbar_source_t& tensor, uint32_t slices,
                             memx_vbar_feed& bound) {
  if (tensor.size == 0) return HostTensor{};
  MEMX_TRY(check_not_null(tensor.data, "data"));
  if (slices == 0 || tensor.size % slices != 0) {
    return fail(EINVAL, "{} bytes are not {} equal slices", tensor.size, slices);
  }
  HostTensor source{.data = static_cast<const std::byte*>(tensor.data),
                    .size = tensor.size,
                    .element = memx::element_of(tensor.dtype != nullptr ? tensor.dtype : ""),
                    .slices = slices};
  if (tensor.model != nullptr) {
    MEMX_ASSIGN(source.space, unwrap(tensor.model)->space_of(tensor.data, tensor.size));
    return source;
  }
  auto allocation = memx::runtime::find_usable(tensor.data);
  if (allocation && tensor.size <= allocation->size() - allocation->offset_of(tensor.data)) {
    source.space = &allocation->space();
    bound.allocations.push_back(std::move(allocation));
    return source;
  }
  const auto heap = memx::runtime::current_heap();
  if (allocation || (heap && heap->contains(tensor.data))) {
    return fail(EINVAL, "the {} bytes at {} are not inside one allocation", tensor.size,
                tensor.data);
  }
  return source;
}

Result<uint64_t> read_vram_budget(memx::gpu::Device& device, std::string_view text) {
  MEMX_ASSIGN(const memx::gpu::MemoryInfo card, device.context().memory_info());
  MEMX_ASSIGN(const uint64_t bytes, memx::parse_size(text, card.total_bytes));
  if (bytes == 0) return fail(EINVAL, "0 bytes have room for nothing; 100% is the whole card");
  return bytes;
}

/// Puts a device's budget back to `bytes`, unless that has been cleared.
struct BudgetUndo {
  memx::gpu::Vram& vram;
  std::optional<uint64_t> bytes = {};

  ~BudgetUndo() {
    if (!bytes) return;
    const memx::MustFinish must_finish;
    memx::gpu::warn_if_failed(vram.set_budget(bytes));
  }
};

Status make_feed(std::span<const memx_vbar_source_t> tensors, const memx_vbar_bind_options_t* given,
                 memx_vbar_feed_t** out) {
  MEMX_ASSIGN(const memx_vbar_bind_options_t options, read_options(given));
  auto bound = std::make_unique<memx_vbar_feed>();
  std::vector<HostTensor> sources;
  for (const memx_vbar_source_t& tensor : tensors) {
    const uint32_t slices = options.slice_counts ? options.slice_counts[sources.size()] : 1;
    const Result<HostTensor> source = source_of(tensor, slices, *bound);
    if (!source.ok()) return source.status().in(fmt::format("tensor {}", sources.size()));
    sources.push_back(*source);
    if (bound->name.empty() && tensor.model != nullptr) bound->name = unwrap(tensor.model)->path();
  }

  MEMX_ASSIGN(const auto device, memx::process_device(options.device));
  // The budget cannot be set last: the feed sizes its pages and buffers by it.
  BudgetUndo undo{device->vram()};
  if (options.vram_budget != nullptr) {
    const Result<uint64_t> bytes = read_vram_budget(*device, options.vram_budget);
    MEMX_TRY(bytes.status().in("vram_budget"));
    undo.bytes = device->vram().snapshot().budget_bytes;
    MEMX_TRY(device->vram().set_budget(*bytes).in("vram_budget"));
  }
  MEMX_ASSIGN(const memx::Pager* pager, memx::process_pager());
  const uint64_t budget = pager->stats().budget_bytes;
  uint64_t pool_bytes = options.pool_bytes != 0 ? options.pool_bytes : budget / 2;
  if ((options.flags & MEMX_VBAR_NO_POOL) != 0) pool_bytes = 0;
  MEMX_ASSIGN(bound->feed,
              Feed::create(device, std::move(sources),
                           {.vbar = {.page_size = options.page_bytes, .name = bound->name},
                            .host_budget_bytes = budget,
                            .pool_bytes = pool_bytes,
                            .use_kernel = (options.flags & MEMX_VBAR_CPU_DECODE) == 0}));
  undo.bytes.reset();
  *out = bound.release();
  return {};
}

template <class Body>
int with_feed(const memx_vbar_feed_t* handle, Body body) {
  return memx::guarded([&]() -> Status {
    MEMX_TRY(check_not_null(handle, "feed"));
    MEMX_TRY(memx::gpu::check_not_forked());
    return memx::naming(handle->name, body(*handle->feed));
  });
}

}  // namespace

int memx_vbar_bind(const memx_model_t* model, const memx_vbar_bind_options_t* options,
                   memx_vbar_feed_t** out) {
  return memx::guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out, "out"));
    *out = nullptr;
    MEMX_TRY(check_not_null(model, "model"));
    std::vector<memx_vbar_source_t> tensors;
    for (size_t index = 0; index < unwrap(model)->tensor_count(); ++index) {
      MEMX_ASSIGN(const memx_tensor_info_t info, unwrap(model)->tensor_at(index));
      tensors.push_back({model, info.data, info.size, info.dtype});
    }
    return make_feed(tensors, options, out).in(unwrap(model)->path());
  });
}

int memx_vbar_bind_tensors(const memx_vbar_source_t* tensors, size_t count,
                           const memx_vbar_bind_options_t* options, memx_vbar_feed_t** out) {
  return memx::guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out, "out"));
    *out = nullptr;
    if (count != 0) MEMX_TRY(check_not_null(tensors, "tensors"));
    return make_feed({tensors, count}, options, out);
  });
}

void memx_vbar_unbind(memx_vbar_feed_t* feed) {
  const memx::NoFork no_fork;
  if (memx::gpu::driver_loaded()) delete feed;
}

int memx_vbar_prioritize_feed(memx_vbar_feed_t* feed) {
  return with_feed(feed, [](Feed& bound) {
    bound.vbar().prioritize();
    return Status();
  });
}

int memx_vbar_acquire(memx_vbar_feed_t* feed, size_t first, size_t count, void* stream,
                      uint64_t* addresses) {
  return with_feed(feed, [&](Feed& bound) {
    if (count != 0) MEMX_TRY(check_not_null(addresses, "addresses"));
    return bound.acquire({first, count}, static_cast<CUstream_st*>(stream), addresses);
  });
}

int memx_vbar_acquire_slices(memx_vbar_feed_t* feed, size_t first, size_t count,
                             const uint32_t* slices, size_t slice_count, void* stream,
                             uint64_t* addresses) {
  return with_feed(feed, [&](Feed& bound) {
    if (count != 0) MEMX_TRY(check_not_null(addresses, "addresses"));
    auto* const on = static_cast<CUstream_st*>(stream);
    if (slices == nullptr) return bound.acquire_resident({first, count}, on, addresses);
    return bound.acquire_slices({first, count}, {slices, slices + slice_count}, on, addresses);
  });
}

int memx_vbar_release(memx_vbar_feed_t* feed, size_t first, size_t count, void* stream) {
  return with_feed(feed, [&](Feed& bound) {
    return bound.release({first, count}, static_cast<CUstream_st*>(stream));
  });
}

int memx_vbar_release_captured(memx_vbar_feed_t* feed) {
  return with_feed(feed, [](Feed& bound) { return bound.release_captured(); });
}

int memx_vbar_sleep(memx_vbar_feed_t* feed, uint32_t depth) {
  return with_feed(feed, [&](Feed& bound) -> Status {
    MEMX_ASSIGN(const Feed::Depth parsed, memx::read_sleep_depth<Feed::Depth>(depth));
    return bound.sleep(parsed);
  });
}

int memx_vbar_wake(memx_vbar_feed_t* feed) {
  return with_feed(feed, [](Feed& bound) { return bound.wake(); });
}

int memx_vbar_get_feed_stats(const memx_vbar_feed_t* feed, memx_vbar_feed_stats_t* stats) {
  return with_feed(feed, [&](Feed& bound) {
    MEMX_TRY(check_not_null(stats, "stats"));
    const memx::gpu::FeedStats now = bound.stats();
    return memx::fill_sized(*stats,
                            {.struct_size = sizeof *stats,
                             .has_kernel = now.has_kernel,
                             .tensor_bytes = now.tensor_bytes,
                             .resident_bytes = now.resident_bytes,
                             .temporary_bytes = now.temporary_bytes,
                             .pool_bytes = now.pool_bytes,
                             .delivered_bytes = now.moved.delivered_bytes,
                             .prefetched_bytes = now.prefetched_bytes,
                             .sent_bytes = now.moved.sent_bytes,
                             .packed_bytes = now.moved.packed_bytes},
                            kFirstStatsSize);
  });
}
