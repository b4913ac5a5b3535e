// Copying out of managed memory without making it resident.
#include <algorithm>

#include "core/codec/bf16_to_fp16.h"
#include "lib/boundary.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/lookup.h"
#include "lib/runtime/strip.h"
#include "uffd/page_lease.h"
#include "uffd/transfer/workbench.h"

using namespace memx;
using namespace memx::runtime;

namespace {

/// Deals pages out to the rows of a strip, so that each is decoded once and is still in the cache
/// when it is converted. Not thread-safe.
class RowCopier {
 public:
  RowCopier(const Allocation& source, Strip strip, void* dst, uint64_t dst_stride, bool convert)
      : source_(source),
        strip_(strip),
        dst_(static_cast<std::byte*>(dst)),
        dst_stride_(dst_stride),
        convert_(convert) {}

  Status run() {
    if (convert_ && cuts_a_value()) {
      return fail(EINVAL, "BF16_TO_FP16 needs even offsets and lengths, also after clipping");
    }
    for (const PageRange run : strip_.pages(source_.size())) {
      const PageRange pages = source_.in_heap(run);
      for (uint64_t page = pages.first; page < pages.end();) {
        MEMX_ASSIGN(const PageLease lease, source_.space().lease(pages.from(page)));
        for (; page < lease.pages().end(); ++page) MEMX_TRY(copy_page(lease, page));
      }
    }
    return {};
  }

 private:
  /// The first row that ends after `offset`.
  uint64_t row_reaching(uint64_t offset) const {
    const uint64_t first_end = strip_.start + strip_.width;
    return offset < first_end ? 0 : (offset - first_end) / strip_.pitch + 1;
  }

  bool cuts_a_value() const {
    const uint64_t size = source_.size();
    const uint64_t row = row_reaching(size);
    const bool clipped = row < strip_.rows && strip_.row_start(row) < size;
    return (strip_.start | strip_.width | (strip_.rows > 1 ? strip_.pitch : 0) |
            (clipped ? size : 0)) %
               2 !=
           0;
  }

  Status copy_page(const PageLease& lease, uint64_t page) {
    const uint64_t offset = (page - source_.in_heap().first) * kPageSize;
    const uint64_t end = std::min(offset + kPageSize, source_.size());
    MEMX_ASSIGN(const EncodedPage stored, lease.page(page, bench_.scratch));
    const std::byte* plain =
        lease.form(page) == PageLease::Form::kResident ? stored.bytes.data() : nullptr;
    for (uint64_t row = row_reaching(offset); row < strip_.rows; ++row) {
      const uint64_t row_start = strip_.row_start(row);
      if (row_start >= end) break;
      const uint64_t from = std::max(row_start, offset);
      const MutableBytes out(dst_ + row * dst_stride_ + (from - row_start),
                             std::min(row_start + strip_.width, end) - from);
      if (plain == nullptr) {
        if (out.size() == kPageSize && !convert_)
          return bench_.decoder.decode(stored, PageOut(out));
        MEMX_TRY(bench_.decoder.decode(stored, PageOut(bench_.staging.data(), kPageSize)));
        plain = bench_.staging.data();
      }
      const Bytes in(plain + (from - offset), out.size());
      if (convert_) {
        bf16_to_fp16(in, out);
      } else {
        std::memmove(out.data(), in.data(), out.size());
      }
    }
    return {};
  }

  const Allocation& source_;
  const Strip strip_;
  std::byte* const dst_;
  const uint64_t dst_stride_;
  const bool convert_;
  Workbench& bench_ = Workbench::of_this_thread();
};

bool converts(uint32_t flags) { return (flags & MEMX_MATERIALIZE_BF16_TO_FP16) != 0; }

}  // namespace

int memx_runtime_context_materialize_range(memx_runtime_context_t* ctx, const void* ptr,
                                           size_t offset, size_t length, void* dst, size_t dst_cap,
                                           uint32_t flags) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto context, Context::find(ctx));
    MEMX_TRY(check_not_null(dst, "dst"));
    if (length == 0) return check_not_foreign(ptr, EINVAL);
    MEMX_ASSIGN(const auto source, find_allocation(context.get(), ptr));
    if (dst_cap < length) return fail(EMSGSIZE, "{} bytes do not fit into {}", length, dst_cap);
    if (offset > source->size()) {
      return fail(EINVAL, "offset {} is beyond an allocation of {} bytes", offset, source->size());
    }
    const uint64_t clipped = std::min(length, source->size() - offset);
    if (clipped == 0) return {};
    if (!converts(flags)) {
      return source->space().read(source->in_heap().first * kPageSize + offset,
                                  {static_cast<std::byte*>(dst), clipped});
    }
    if (length % 2 != 0) return fail(EINVAL, "BF16_TO_FP16 needs an even length, not {}", length);
    return RowCopier(*source, {offset, clipped, clipped, 1}, dst, clipped, true).run();
  });
}

int memx_runtime_context_materialize_tile(memx_runtime_context_t* ctx,
                                          const memx_runtime_ws_tile_t* tile, void* dst,
                                          size_t dst_cap, size_t dst_row_stride, uint32_t flags) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto shape, read_sized(tile, sizeof *tile, "tile"));
    MEMX_TRY(check_not_null(dst, "dst"));
    MEMX_ASSIGN(const auto source, find_owned(ctx, shape.ptr));
    if (std::min({shape.rows, shape.cols, shape.elem_size, shape.col_count}) == 0) return {};
    if (shape.col_start >= shape.cols) {
      return fail(EINVAL, "the tile starts at column {} of {}", shape.col_start, shape.cols);
    }
    MEMX_ASSIGN(const Strip strip, Strip::of(shape, shape.col_start, shape.col_count));
    const uint64_t stride = dst_row_stride == 0 ? strip.width : dst_row_stride;
    if (stride < strip.width) {
      return fail(EINVAL, "rows of {} bytes overlap at a stride of {}", strip.width, stride);
    }
    if (dst_cap < strip.width || (dst_cap - strip.width) / stride < strip.rows - 1) {
      return fail(EMSGSIZE, "{} rows of {} bytes at a stride of {} do not fit into {}", strip.rows,
                  strip.width, stride, dst_cap);
    }
    return RowCopier(*source, strip, dst, stride, converts(flags)).run();
  });
}

int memx_runtime_context_materialize_prefetch_range(memx_runtime_context_t* ctx, const void* ptr,
                                                    size_t /*offset*/, size_t length,
                                                    uint32_t /*flags*/) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto context, Context::find(ctx));
    if (length == 0) return check_not_foreign(ptr, EINVAL);
    return find_allocation(context.get(), ptr).status();
  });
}
