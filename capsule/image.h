// A model laid out as pages, whichever kind of file stands behind it.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "core/io/page_batch.h"

namespace memx {

class IndexFetch;
class Provenance;

struct Tensor {
  std::string name;
  /// As safetensors spells it: "BF16", "F32", "F8_E4M3". Or as GGUF does: "Q4_K".
  std::string dtype;
  std::vector<uint64_t> shape;
  /// Bytes from the image's start: a multiple of 64, and of kPageSize from that size upward.
  uint64_t offset = 0;
  uint64_t size = 0;
  /// In a Source, the position of the tensor's file. Means nothing in an image.
  uint32_t file = 0;
};

/// Thread-safe.
class Image {
 public:
  using Time = std::chrono::steady_clock::time_point;

  virtual ~Image() = default;

  virtual const std::string& path() const = 0;
  /// In the order of their offsets.
  virtual const std::vector<Tensor>& tensors() const = 0;
  virtual uint64_t page_count() const = 0;
  /// The bytes that the pages take on disk.
  virtual uint64_t stored_bytes() const = 0;
  /// The memory that this object uses, index cache included.
  virtual size_t footprint() const = 0;
  /// The part of that which changes as more is read. Quick.
  virtual size_t records_size() const { return 0; }

  /// Appends the pieces of `pages`, in page order. Zero pages have none. May read part of the
  /// index from disk; EIO if that is damaged.
  virtual Status locate(PageRange pages, std::vector<Piece>& pieces) const = 0;

  /// Starts the reads that locate() would need, so that it need not wait for the disk.
  virtual void fetch_index(PageRange, IndexFetch&) const {}
  /// From now on it keeps about that many bytes of its index at most, or what streaming needs.
  virtual void limit_index(size_t /*bytes*/) const {}

  /// For after reads of pieces, which began no earlier than `begun`: EIO if one without a checksum
  /// may be from another version of its file than those before. Passes over other files' reads.
  virtual Status check_reads(std::span<const Transfer>, Time /*begun*/) const { return {}; }

  /// Adds its files, and whatever else decides its pages. False if they may yet change.
  virtual bool describe(Provenance&) const { return false; }
};

/// Opens a capsule, or anything that Source::open() takes, for direct I/O.
Result<std::unique_ptr<Image>> open_image(const std::string& path);

}  // namespace memx
