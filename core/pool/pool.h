// The store of encoded pages: a log of 2 MiB segments, in memory or spilled to disk.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "core/codec/codec.h"

namespace memx {

/// Names a stored page while someone holds a reference to it.
enum class BlobId : uint32_t { kNone = 0 };

/// Where segments come from. Called with the pool's lock held, so it must not call the pool.
class SegmentSource {
 public:
  virtual ~SegmentSource() = default;
  /// kFrameSize bytes on `node`, aligned to kFrameSize, with any contents; null if refused.
  virtual std::byte* take_segment(Node node) = 0;
  virtual void return_segment(std::byte* segment, Node node) = 0;
};

/// Thread-safe. Makes no system calls for I/O, and never copies or decodes under its lock.
class Pool {
 public:
  enum class Kind : uint8_t {
    /// The only copy of its page: deduplicated, and spilled when memory is short.
    kOwned,
    /// A copy of what a file holds: never spilled, and kept in segments of its own.
    kCache,
  };

  struct Stored {
    BlobId id;
    /// An equal page was there already. `codec` and `size` are then those of that page.
    bool duplicate;
    Codec codec;
    uint32_t size;
  };

  struct Info {
    Codec codec;
    uint32_t size;
    bool spilled;
  };

  /// A spilled page's place in the spill file.
  struct OnDisk {
    uint64_t offset;
    uint32_t size;
    Codec codec;
    uint64_t checksum;
  };

  /// Keeps a stored page readable where it is, whatever is released, compacted or spilled.
  class Lease {
   public:
    Lease(Lease&& other) noexcept;
    Lease& operator=(Lease&& other) noexcept;
    ~Lease();
    const std::variant<EncodedPage, OnDisk>& place() const;
  };

  struct Stats {
    /// Memory held: whole segments, by kind, and the tables.
    uint64_t owned_segment_bytes, cache_segment_bytes, table_bytes;
    /// Live encoded bytes after deduplication: in memory by kind, and on disk.
    uint64_t owned_bytes, cache_bytes, spilled_bytes;
    /// Dead bytes between live pages of owned segments in memory.
    uint64_t hole_bytes, hole_count, largest_hole_bytes;
    /// Counters: owned copies whose last reference went, and their bytes.
    uint64_t released_copies, released_bytes;
  };

  Pool(SegmentSource& source, size_t node_count);
  ~Pool();

  /// Stores a page with one reference; nothing if the source refuses a segment. An owned page that
  /// equals one in memory on the same node, byte for byte when encoded, shares that copy.
  std::optional<Stored> put(EncodedPage page, Kind kind, Node node);

  /// Drops one reference from each, skipping kNone. Empty segments go back to the source.
  void release(std::span<const BlobId> ids);

  Info info(BlobId id) const;
  Lease open(BlobId id);

  /// Moves live pages out of segments that are less than `occupancy_percent` full. Returns the
  /// bytes by which the pool's memory shrank. Bounded by `segment_limit` emptied segments.
  size_t compact(unsigned occupancy_percent, size_t segment_limit);

  /// Cheap, unlike stats(): the bytes that compact() could give back at best.
  uint64_t dead_bytes() const;
  Stats stats() const;
};

}  // namespace memx
