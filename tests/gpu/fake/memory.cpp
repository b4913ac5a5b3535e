// Virtual memory, plain allocations and pinned memory.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "core/units.h"
#include "tests/gpu/fake/state.h"

namespace fake_cuda {
namespace {

using memx::round_down;
using memx::round_up;

/// All that cuMemAlloc promises, so its blocks get no more.
constexpr uint64_t kAllocationAlignment = 256;

uint64_t host_page() { return sysconf(_SC_PAGESIZE); }
void* pointer(cu::Address address) { return reinterpret_cast<void*>(address); }

[[noreturn]] void stop(const char* why) {
  std::fprintf(stderr, "fake libcuda: %s\n", why);
  std::abort();
}

/// Addresses that fault, anywhere or in place of what is at `fixed`.
cu::Address map_nothing(uint64_t size, cu::Address fixed = 0) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (fixed != 0 ? MAP_FIXED : 0);
  void* const data = mmap(pointer(fixed), size, PROT_NONE, flags, -1, 0);
  if (data == MAP_FAILED) throw Refusal{cu::kOutOfMemory};
  return reinterpret_cast<cu::Address>(data);
}

/// The host pages under a range.
Range pages_of(Range range) {
  const cu::Address start = round_down(range.start, host_page());
  return {start, round_up(range.end(), host_page()) - start};
}

void protect(Range range, bool open) {
  const Range pages = pages_of(range);
  if (mprotect(pointer(pages.start), pages.size, open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0) {
    stop("mprotect failed");
  }
}

/// Differs from one allocation to the next, and is never 0.
void fill_with_junk(void* data, uint64_t size) {
  std::memset(data, static_cast<int>(0x80 | state().clock % 127), size);
}

uint64_t free_on(int device) {
  State& s = state();
  return memx::left_after(s.machine.memory_bytes, used_on(device) + s.foreign[device]);
}

void check_properties(const cu::AllocationProperties& properties) {
  require(state().machine.virtual_memory, "the device has no virtual memory management");
  require(properties.type == cu::kAllocationPinned && properties.handle_types == 0 &&
              properties.windows_metadata == nullptr && properties.flags == 0 &&
              properties.location.type == cu::kLocationDevice && properties.location.id >= 0 &&
              properties.location.id < state().machine.device_count,
          "bad allocation properties");
}

bool any_block_in(Range range) {
  const auto next = state().blocks.lower_bound(range.start);
  return block_at(range.start) != state().blocks.end() ||
         (next != state().blocks.end() && next->first < range.end());
}

void destroy_physical(Physical* memory) {
  if (fallocate(state().backing_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(memory->file_offset), static_cast<off_t>(memory->size)) != 0) {
    stop("cannot free the memory behind a handle");
  }
  delete memory;
}

std::shared_ptr<Physical> create_physical(int device, uint64_t size) {
  State& s = state();
  if (s.backing_file < 0) s.backing_file = memfd_create("fake-vram", MFD_CLOEXEC);
  const uint64_t offset = std::exchange(s.backing_size, s.backing_size + size);
  if (ftruncate(s.backing_file, static_cast<off_t>(s.backing_size)) != 0) stop("ftruncate failed");
  void* const data = mmap(nullptr, size, PROT_WRITE, MAP_SHARED | MAP_POPULATE, s.backing_file,
                          static_cast<off_t>(offset));
  if (data == MAP_FAILED) stop("cannot map the memory behind a handle");
  fill_with_junk(data, size);
  munmap(data, size);
  return {new Physical{device, size, offset}, destroy_physical};
}

cu::Address allocate(Block::Kind kind, uint64_t size) {
  const uint64_t lead = kind == Block::kAllocation ? kAllocationAlignment : 0;
  const Range range{map_nothing(lead + size) + lead, size};
  protect(range, true);
  fill_with_junk(pointer(range.start), size);
  protect(range, kind == Block::kPinned);
  state().blocks.emplace(range.start, Block{kind, size, current_device(), state().clock});
  return range.start;
}

void deallocate(Block::Kind kind, cu::Address address) {
  const auto block = state().blocks.find(address);
  require(block != state().blocks.end() && block->second.kind == kind,
          "{:#x} is not the start of such an allocation", address);
  const Range range{address, block->second.size};
  require_idle(range);
  munmap(pointer(pages_of(range).start), pages_of(range).size);
  state().blocks.erase(block);
}

/// Calls `visit` for each block's part of the range. False if there is a gap.
template <class Visit>
bool for_parts(Range range, Visit visit) {
  if (range.end() < range.start) return false;
  for (cu::Address at = range.start; at < range.end();) {
    const auto block = block_at(at);
    if (block == state().blocks.end()) return false;
    const cu::Address end = std::min(range.end(), block->first + block->second.size);
    // Only mappings make one range with their neighbours.
    if (block->second.kind != Block::kMapping && end - at != range.size) return false;
    visit(block->second, Range{at, end - at});
    at = end;
  }
  return true;
}

}  // namespace

std::map<cu::Address, Block>::iterator block_at(cu::Address address) {
  auto& blocks = state().blocks;
  auto block = blocks.upper_bound(address);
  if (block == blocks.begin()) return blocks.end();
  --block;
  return address - block->first < block->second.size ? block : blocks.end();
}

bool usable(Range range, int device, uint64_t since) {
  bool allowed = true;
  const bool whole = for_parts(range, [&](const Block& block, Range) {
    allowed = allowed && block.usable_since && *block.usable_since <= since &&
              (block.kind == Block::kPinned || block.device == device);
  });
  return whole && allowed;
}

void expose(Range range, bool open) {
  for_parts(range, [open](const Block& block, Range part) {
    if (block.kind != Block::kPinned) protect(part, open);
  });
}

uint64_t used_on(int device) {
  uint64_t bytes = 0;
  // A handle's memory stays until it is both released and unmapped.
  std::set<const Physical*> alive;
  for (const auto& [handle, memory] : state().handles) alive.insert(memory.get());
  for (const auto& [address, block] : state().blocks) {
    if (block.kind == Block::kMapping) alive.insert(block.physical.get());
    if (block.kind == Block::kAllocation && block.device == device) bytes += block.size;
  }
  for (const Physical* memory : alive) bytes += memory->device == device ? memory->size : 0;
  return bytes;
}

void set_foreign_bytes(int device, uint64_t bytes) {
  const std::lock_guard lock(state().mutex);
  state().foreign[device] = bytes;
}

uint64_t used_bytes(int device) {
  const std::lock_guard lock(state().mutex);
  return used_on(device);
}

std::vector<std::byte> peek(cu::Address address, size_t size) {
  State& s = state();
  const std::lock_guard lock(s.mutex);
  const auto block = block_at(address);
  if (block == s.blocks.end() || !usable({address, size}, block->second.device, s.clock)) {
    s.violations.push_back(fmt::format("peek: {} bytes at {:#x} are not usable", size, address));
    return {};
  }
  expose({address, size}, true);
  const auto* const data = reinterpret_cast<const std::byte*>(address);
  std::vector<std::byte> bytes(data, data + size);
  expose({address, size}, false);
  return bytes;
}

}  // namespace fake_cuda

using namespace fake_cuda;

cu::Code cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call(__func__, kNeedsContext, [&] {
    *free = free_on(current_device());
    *total = state().machine.memory_bytes;
  });
}

cu::Code cuMemAlloc_v2(cu::Address* address, size_t size) {
  return call(__func__, kUnsafe, [&] {
    require(size > 0, "the size is 0");
    if (size > free_on(current_device())) throw Refusal{cu::kOutOfMemory};
    *address = allocate(Block::kAllocation, size);
  });
}

cu::Code cuMemFree_v2(cu::Address address) {
  return call(__func__, kUnsafe | kGivesUp, [&] { deallocate(Block::kAllocation, address); });
}

cu::Code cuMemHostAlloc(void** data, size_t size, unsigned flags) {
  return call(__func__, kUnsafe, [&] {
    require(size > 0 && flags < 8, "bad size or flags");
    uint64_t pinned = 0;
    for (const auto& [address, block] : state().blocks) {
      pinned += block.kind == Block::kPinned ? block.size : 0;
    }
    if (size > memx::left_after(state().machine.pinned_limit_bytes, pinned)) {
      throw Refusal{cu::kOutOfMemory};
    }
    *data = pointer(allocate(Block::kPinned, size));
  });
}

cu::Code cuMemFreeHost(void* data) {
  return call(__func__, kUnsafe | kGivesUp,
              [&] { deallocate(Block::kPinned, reinterpret_cast<cu::Address>(data)); });
}

cu::Code cuPointerGetAttributes(unsigned count, int* attributes, void** values,
                                cu::Address address) {
  return call(__func__, kNeedsContext, [&] {
    const auto block = block_at(address);
    const bool known = block != state().blocks.end();
    for (unsigned i = 0; i < count; ++i) {
      if (attributes[i] == cu::kPointerMemoryType) {
        const bool pinned = known && block->second.kind == Block::kPinned;
        *static_cast<unsigned*>(values[i]) = pinned  ? cu::kHostMemory
                                             : known ? cu::kDeviceMemory
                                                     : 0;
      } else if (attributes[i] == cu::kPointerRangeStart) {
        if (known) *static_cast<cu::Address*>(values[i]) = block->first;
      } else {
        require(attributes[i] == cu::kPointerRangeSize, "the fake has no such attribute");
        if (known) *static_cast<size_t*>(values[i]) = block->second.size;
      }
    }
  });
}

cu::Code cuMemGetAllocationGranularity(size_t* granularity,
                                       const cu::AllocationProperties* properties, int option) {
  return call(__func__, kNeedsContext, [&] {
    check_properties(*properties);
    require(option == cu::kGranularityMinimum, "the fake knows only the minimum");
    *granularity = state().machine.granularity;
  });
}

cu::Code cuMemAddressReserve(cu::Address* address, size_t size, size_t alignment, cu::Address hint,
                             uint64_t flags) {
  return call(__func__, kNeedsContext, [&] {
    require(size > 0 && size % host_page() == 0 && hint % host_page() == 0,
            "the size and the hint must be multiples of the host's page");
    require(alignment == 0 || std::has_single_bit(alignment), "the alignment is {}", alignment);
    require(flags == 0, "flags must be 0");
    // The hint is never taken.
    const uint64_t slack = std::max(alignment, state().machine.granularity);
    const cu::Address start = map_nothing(size + slack);
    *address = round_up(start, slack);
    if (*address != start) munmap(pointer(start), *address - start);
    munmap(pointer(*address + size), start + slack - *address);
    state().reservations[*address] = size;
  });
}

cu::Code cuMemAddressFree(cu::Address address, size_t size) {
  return call(__func__, kNeedsContext | kGivesUp, [&] {
    const auto reserved = state().reservations.find(address);
    require(reserved != state().reservations.end() && reserved->second == size,
            "not exactly a reservation");
    require(!any_block_in({address, size}), "mappings remain");
    munmap(pointer(address), size);
    state().reservations.erase(reserved);
  });
}

cu::Code cuMemCreate(cu::Handle* handle, size_t size, const cu::AllocationProperties* properties,
                     uint64_t flags) {
  return call(__func__, kUnsafe, [&] {
    check_properties(*properties);
    require(size > 0 && size % state().machine.granularity == 0,
            "the size is not a multiple of the granularity");
    require(flags == 0, "flags must be 0");
    if (size > free_on(properties->location.id)) throw Refusal{cu::kOutOfMemory};
    // The lowest free value, so that a stale handle soon means other memory.
    *handle = 1;
    while (state().handles.contains(*handle)) ++*handle;
    state().handles[*handle] = create_physical(properties->location.id, size);
  });
}

cu::Code cuMemRelease(cu::Handle handle) {
  return call(__func__, kUnsafe | kGivesUp, [&] {
    if (state().handles.erase(handle) == 0) stop("cuMemRelease of an invalid handle");
  });
}

cu::Code cuMemMap(cu::Address address, size_t size, size_t offset, cu::Handle handle,
                  uint64_t flags) {
  return call(__func__, kUnsafe, [&] {
    State& s = state();
    require(offset == 0 && flags == 0, "the offset and flags must be 0");
    require(address % s.machine.granularity == 0, "not a multiple of the granularity");
    require(s.handles.contains(handle), "the handle is invalid");
    const std::shared_ptr<Physical> memory = s.handles[handle];
    require(size == memory->size, "the size is not the handle's");
    const auto next = s.reservations.upper_bound(address);
    require(next != s.reservations.begin() &&
                address + size <= std::prev(next)->first + std::prev(next)->second,
            "the range is not reserved");
    require(!any_block_in({address, size}), "the range is mapped already");
    if (mmap(pointer(address), size, PROT_NONE, MAP_SHARED | MAP_FIXED, s.backing_file,
             static_cast<off_t>(memory->file_offset)) == MAP_FAILED) {
      stop("cannot map a handle");
    }
    s.blocks.emplace(address, Block{Block::kMapping, size, memory->device, std::nullopt, memory});
  });
}

cu::Code cuMemUnmap(cu::Address address, size_t size) {
  return call(__func__, kUnsafe, [&] {
    const auto block = state().blocks.find(address);
    require(block != state().blocks.end() && block->second.kind == Block::kMapping &&
                block->second.size == size,
            "not exactly one mapping");
    require_idle({address, size});
    map_nothing(size, address);
    state().blocks.erase(block);
  });
}

cu::Code cuMemSetAccess(cu::Address address, size_t size, const cu::Access* access, size_t count) {
  return call(__func__, kUnsafe, [&] {
    require(count == 1 && access->flags == cu::kAccessReadWrite &&
                access->location.type == cu::kLocationDevice,
            "the fake knows only one device's read and write access");
    const bool mapped = for_parts({address, size}, [&](const Block& block, Range part) {
      require(block.kind == Block::kMapping && part.size == block.size, "not whole mappings");
      require(block.device == access->location.id, "the fake has no access between devices");
    });
    require(mapped, "the range is not fully mapped");
    require_idle({address, size});
    for_parts({address, size}, [](Block& block, Range) { block.usable_since = state().clock; });
  });
}
