// One file of a model with its own layout, on disk or inside a capsule.
#pragma once

#include "capsule/image.h"
#include "capsule/source/contents.h"

namespace memx {

/// Thread-safe.
class MappableFile {
 public:
  /// The file's bytes that one page shows, from the page's start. The rest of it is zeros.
  struct Slice {
    uint64_t offset = 0;
    size_t size = 0;
  };

  virtual ~MappableFile() = default;

  virtual const Contents& contents() const = 0;
  /// By their offsets in the file. None if its format is unknown.
  virtual const std::vector<Tensor>& tensors() const = 0;
  /// What a byte of it takes on disk, on average.
  virtual double stored_share() const { return 1; }
  /// The memory of its records, which grow as more is read. Quick.
  virtual size_t records_size() const = 0;

  /// Appends what has to be read for `page` to show the slice.
  virtual Status locate(Slice slice, uint64_t page, std::vector<Piece>& pieces) const = 0;

  // As those of Image.
  virtual void fetch_index(Slice, IndexFetch&) const {}
  virtual void limit_index(size_t /*bytes*/) const {}
  virtual Status check_reads(std::span<const Transfer>, Image::Time /*begun*/) const { return {}; }
  virtual bool describe(Provenance&) const { return false; }
};

/// The tensors of a sound safetensors file, or of any GGUF file as far as they can be told.
/// Nothing for any other file.
std::optional<std::vector<Tensor>> find_tensors(const Contents& file);

}  // namespace memx
