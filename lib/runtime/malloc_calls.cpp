// The malloc family.
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "core/sys/foreign_memory.h"
#include "lib/boundary.h"
#include "lib/process.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/lifecycle.h"
#include "lib/runtime/lookup.h"
#include "uffd/page_lease.h"

using namespace memx;
using namespace memx::runtime;

namespace {

/// The context that a call was given; nothing for the calls that take none.
using Handle = std::optional<const memx_runtime_context_t*>;
using Owner = std::shared_ptr<Context>;

Result<Owner> owner_of(Handle ctx) { return ctx ? Context::find(*ctx) : Owner(); }

/// Runs `body`, which gives a Result<void*>, for a call that returns a pointer and sets errno.
template <class Body>
void* pointer_call(Handle ctx, const Body& body, void* failure = nullptr) noexcept {
  void* result = failure;
  const int code = guarded([&]() -> Status {
    MEMX_ASSIGN(const Owner owner, owner_of(ctx));
    MEMX_ASSIGN(result, body(owner));
    return {};
  });
  if (code != 0) errno = code;
  return result;
}

Result<void*> allocate(Allocation::Request request) {
  const uint32_t flags = request.tensor ? initial_flags(*request.tensor) : 0;
  MEMX_ASSIGN(const auto allocation, Allocation::create(std::move(request)));
  MEMX_TRY(allocation->set_flags(allocation->pages(), flags));
  MEMX_TRY(allocation->publish());
  return allocation->data();
}

Result<void*> allocate_aligned(const Owner& owner, size_t alignment, size_t size) {
  if (!std::has_single_bit(alignment) || alignment < sizeof(void*)) {
    return fail(EINVAL, "an alignment of {} is not a power of two from 8 upward", alignment);
  }
  return allocate({owner, size, alignment});
}

/// Stored pages move as they are, and untouched ones stay untouched.
Status copy_prefix(const Allocation& from, const Allocation& to, uint64_t size) {
  const PageRange whole = from.in_heap({0, size / kPageSize});
  // Plain bytes go last: a write also maps pages ahead of it, and those cannot stay compressed.
  PageSet plain;
  std::vector<std::byte> scratch(kPageSize);
  for (uint64_t page = whole.first; page < whole.end();) {
    MEMX_ASSIGN(const PageLease lease, from.space().lease(whole.from(page)));
    for (; page < lease.pages().end(); ++page) {
      MEMX_ASSIGN(const EncodedPage stored, lease.page(page, PageOut(scratch)));
      if (lease.form(page) == PageLease::Form::kResident) {
        plain.append({page - whole.first, 1});
      } else if (stored.codec != Codec::kZero) {
        MEMX_TRY(to.adopt(page - whole.first, stored, Space::Origin::kMoved));
      }
    }
  }
  plain.append(PageRange::covering(whole.count * kPageSize, size % kPageSize));
  for (const PageRange run : plain) {
    const uint64_t offset = run.first * kPageSize;
    const MutableBytes out(to.data() + offset, std::min(run.count * kPageSize, size - offset));
    MEMX_TRY(from.space().read(from.in_heap(run).first * kPageSize, out));
  }
  return {};
}

Result<void*> reallocate(const Owner& owner, void* ptr, size_t size) {
  if (ptr == nullptr) return allocate({owner, size});
  MEMX_ASSIGN(const auto old, find_allocation(owner.get(), ptr));
  if (size == old->size()) return ptr;
  if (size == 0) {
    old->free();
    return nullptr;
  }
  MEMX_ASSIGN(const auto fresh,
              Allocation::create({old->owner(), size, kPageSize, old->tensor(), old->size()}));
  const uint64_t common = std::min(size, old->size());
  MEMX_TRY(copy_prefix(*old, *fresh, common));
  const PageRange kept = PageRange::covering(0, common);
  for (const FlagMap::Run& run : old->flags(kept)) MEMX_TRY(fresh->set_flags(run.pages, run.flags));
  MEMX_TRY(fresh->set_flags({kept.count, fresh->pages().count - kept.count},
                            old->tensor() ? initial_flags(*old->tensor()) : 0));
  MEMX_TRY(fresh->publish(old.get()));
  return fresh->data();
}

void* malloc_call(Handle ctx, size_t count, size_t size) {
  return pointer_call(ctx, [&](const Owner& owner) -> Result<void*> {
    size_t total = 0;
    if (__builtin_mul_overflow(count, size, &total)) {
      return fail(ENOMEM, "{} elements of {} bytes overflow size_t", count, size);
    }
    return allocate({owner, total});
  });
}

void* realloc_call(Handle ctx, void* ptr, size_t size) {
  return pointer_call(ctx, [&](const Owner& owner) { return reallocate(owner, ptr, size); });
}

void* aligned_alloc_call(Handle ctx, size_t alignment, size_t size) {
  return pointer_call(ctx,
                      [&](const Owner& owner) { return allocate_aligned(owner, alignment, size); });
}

int posix_memalign_call(Handle ctx, void** memptr, size_t alignment, size_t size) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(memptr, "memptr"));
    MEMX_ASSIGN(const Owner owner, owner_of(ctx));
    MEMX_ASSIGN(*memptr, allocate_aligned(owner, alignment, size));
    return {};
  });
}

void* mmap_call(Handle ctx, const void* addr, size_t length, int prot, int flags, int fd) {
  const auto map = [&](const Owner& owner) -> Result<void*> {
    constexpr int kDeciding = MAP_TYPE | MAP_ANONYMOUS | MAP_FIXED | MAP_FIXED_NOREPLACE;
    if (addr != nullptr || fd != -1 || (prot & PROT_EXEC) != 0 ||
        (flags & kDeciding) != (MAP_PRIVATE | MAP_ANONYMOUS)) {
      return fail(ENOMEM,
                  "only private, anonymous, non-executable memory with no address and fd -1 can be "
                  "managed; use the system's mmap() for other mappings");
    }
    if (length == 0) return fail(EINVAL, "a mapping cannot be empty");
    return allocate({owner, length});
  };
  return pointer_call(ctx, map, MAP_FAILED);
}

int free_call(Handle ctx, const void* ptr) {
  return guarded([&]() -> Status {
    if (pager_is_lost()) return {};
    MEMX_ASSIGN(const Owner owner, owner_of(ctx));
    MEMX_ASSIGN(const auto allocation, find_allocation(owner.get(), ptr));
    allocation->free();
    return {};
  });
}

bool is_foreign(const void* ptr) {
  if (!in_latest_heap(ptr)) return true;
  const NoFork no_fork;
  return !pager_is_lost() && current_heap() == nullptr;
}

}  // namespace

void* memx_runtime_malloc(size_t size) { return malloc_call(std::nullopt, 1, size); }

void* memx_runtime_context_malloc(memx_runtime_context_t* ctx, size_t size) {
  return malloc_call(ctx, 1, size);
}

void* memx_runtime_calloc(size_t count, size_t size) {
  return malloc_call(std::nullopt, count, size);
}

void* memx_runtime_context_calloc(memx_runtime_context_t* ctx, size_t count, size_t size) {
  return malloc_call(ctx, count, size);
}

void* memx_runtime_context_malloc_tensor(memx_runtime_context_t* ctx, size_t size,
                                         const memx_runtime_tensor_desc_t* desc) {
  return pointer_call(ctx, [&](const Owner& owner) -> Result<void*> {
    MEMX_ASSIGN(const TensorDesc tensor, read_descriptor(desc));
    return allocate({owner, size, kPageSize, tensor});
  });
}

void memx_runtime_free(void* ptr) {
  if (!is_foreign(ptr)) {
    free_call(std::nullopt, ptr);
    return;
  }
  // What a shutdown has freed already would crash the C library, whose own blocks are hardly ever
  // page-aligned and in that very range.
  const bool outlived_shutdown =
      in_latest_heap(ptr) && reinterpret_cast<uintptr_t>(ptr) % kPageSize == 0;
  if (!outlived_shutdown) std::free(ptr);
}

void memx_runtime_context_free(memx_runtime_context_t* ctx, void* ptr) {
  if (ptr != nullptr) free_call(ctx, ptr);
}

void* memx_runtime_realloc(void* ptr, size_t size) { return realloc_call(std::nullopt, ptr, size); }

void* memx_runtime_context_realloc(memx_runtime_context_t* ctx, void* ptr, size_t size) {
  return realloc_call(ctx, ptr, size);
}

int memx_runtime_posix_memalign(void** memptr, size_t alignment, size_t size) {
  return posix_memalign_call(std::nullopt, memptr, alignment, size);
}

int memx_runtime_context_posix_memalign(memx_runtime_context_t* ctx, void** memptr,
                                        size_t alignment, size_t size) {
  return posix_memalign_call(ctx, memptr, alignment, size);
}

void* memx_runtime_aligned_alloc(size_t alignment, size_t size) {
  return aligned_alloc_call(std::nullopt, alignment, size);
}

void* memx_runtime_context_aligned_alloc(memx_runtime_context_t* ctx, size_t alignment,
                                         size_t size) {
  return aligned_alloc_call(ctx, alignment, size);
}

void* memx_runtime_mmap(void* addr, size_t length, int prot, int flags, int fd, off_t /*offset*/) {
  return mmap_call(std::nullopt, addr, length, prot, flags, fd);
}

void* memx_runtime_context_mmap(memx_runtime_context_t* ctx, void* addr, size_t length, int prot,
                                int flags, int fd, off_t /*offset*/) {
  return mmap_call(ctx, addr, length, prot, flags, fd);
}

int memx_runtime_munmap(void* addr, size_t length) {
  const int code = is_foreign(addr) ? guarded([&] { return sys::unmap_foreign(addr, length); })
                                    : free_call(std::nullopt, addr);
  if (code == 0) return 0;
  errno = code;
  return -1;
}

int memx_runtime_context_munmap(memx_runtime_context_t* ctx, void* addr, size_t /*length*/) {
  return free_call(ctx, addr);
}
