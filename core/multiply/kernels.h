// The multiply's inner loops, once per instruction set. All sets give the same bits.
#pragma once

#include <memory>

#include "core/codec/packed_format.h"
#include "core/multiply/product.h"

namespace memx::multiply {

using codecs::kBlock;
inline constexpr size_t kPlainBlockSize = kBlock * sizeof(Bf16);
inline constexpr size_t kBlocksPerPage = kPageSize / kPlainBlockSize;

/// The most rows that a kernel works on together. Fewer may take as long.
inline constexpr size_t kBandRows = 32;

/// Rows of whole blocks, back to back in packed pages.
struct PackedRows {
  std::span<const codecs::PackedPage> pages;
  /// Counted from the start of the first page, and maybe beyond its end.
  size_t first_block;
};

/// Memory that is aligned to a cache line and not cleared. Not thread-safe.
class Buffer {
 public:
  /// Keeps the contents unless it has to grow.
  template <class T>
  T* reserve(size_t count) {
    if (const size_t lines = divide_up(count * sizeof(T), sizeof(Line)); lines > line_count_) {
      lines_ = std::make_unique_for_overwrite<Line[]>(lines);
      line_count_ = lines;
    }
    return reinterpret_cast<T*>(lines_.get());
  }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::unique_ptr<Line[]> lines_;
  size_t line_count_ = 0;
};

/// What a kernel keeps between its calls for the parts of one product.
struct Workspace {
  Buffer buffer;
  /// The vector that the buffer has as floats, if any.
  const Bf16* widened = nullptr;
};

/// For one order. The product has at least one row.
struct Kernel {
  void (*plain)(const Bf16* rows, const Product& product, Workspace& workspace);
  /// Null if the pages have to be decoded first.
  void (*packed)(PackedRows rows, const Product& product, Workspace& workspace);
};

/// Stateless, so thread-safe.
struct Kernels {
  const char* name;
  std::array<Kernel, kOrderCount> by_order;

  const Kernel& of(Order order) const { return by_order[static_cast<size_t>(order)]; }
};

/// Takes any order. A set uses it for those that its instructions do not suit.
void multiply_by_reference(const Bf16* rows, const Product& product, Workspace& workspace);
inline constexpr Kernel kReferenceKernel{multiply_by_reference, nullptr};

extern const Kernels kPortableKernels;
#ifdef __x86_64__
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx512Bf16Kernels;
#elif defined(__aarch64__)
extern const Kernels kNeonKernels;
#endif

/// The sets that this CPU can run, from the portable one to the fastest.
std::span<const Kernels* const> supported_kernels();

inline const Kernels& fastest_kernels() { return *supported_kernels().back(); }

}  // namespace memx::multiply
