// The store of encoded pages: a log of 2 MiB segments, in memory or spilled to disk.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "core/checksum.h"
#include "core/codec/codec.h"
#include "core/mutex.h"
#include "core/pool/duplicate_index.h"
#include "core/pool/records.h"

namespace memx {

/// Where segments come from. Called with the pool's lock held, so it must not call the pool.
class SegmentSource {
 public:
  virtual ~SegmentSource() = default;
  /// kFrameSize bytes on `node`, aligned to kFrameSize, with any contents; null if refused.
  virtual std::byte* take_segment(Node node) = 0;
  virtual void return_segment(std::byte* segment, Node node) = 0;
};

/// Thread-safe. Makes no system calls for I/O, and never copies or decodes under its lock.
/// Leases and batches must end before the pool does.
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

  using Place = std::variant<EncodedPage, OnDisk>;

  /// Keeps stored pages readable where they are, whatever is released, compacted or spilled.
  class Lease {
   public:
    Lease() = default;
    Lease(Lease&& other) noexcept = default;
    Lease& operator=(Lease&& other) noexcept;
    ~Lease();

    size_t size() const { return places_.size(); }
    /// By its position among the ids that were opened.
    const Place& place(size_t position) const { return places_[position]; }

   private:
    friend class Pool;
    struct Pin {
      SegmentId segment;
      bool on_disk;
      friend bool operator==(Pin, Pin) = default;
    };

    Pool* pool_ = nullptr;
    std::vector<Place> places_;
    /// Distinct.
    std::vector<Pin> pins_;
  };

  /// Stores many pages for a few turns of the lock; see batch.h.
  class Batch;

  /// Where open() stops short.
  struct LeaseLimits {
    /// Segments in memory that the lease may pin in any case.
    size_t sure_segments;
    /// It pins more only while all leases together pin fewer than this.
    size_t segments_of_all;
    size_t spilled_pages;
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
    /// Whole unspilled segments of both kinds, by Node. An array, so that stats() cannot fail.
    std::array<uint64_t, size_t{1} << (8 * sizeof(Node))> node_bytes;
  };

  /// The part of a segment that has to be written: whole disk blocks, `offset` bytes into it.
  struct Outgoing {
    SegmentId segment;
    uint32_t offset;
    Bytes bytes;
  };

  /// Whole disk blocks of the spill file that no page and no lease needs.
  struct DeadSpace {
    struct Range {
      uint64_t offset, length;
    };
    std::vector<Range> ranges;
    /// Set if that is a whole extent, which the pool has now forgotten.
    std::optional<DiskExtent> freed;
  };

  /// Tests pass a weaker `hash` to force collisions. It has at most 56 bits.
  Pool(SegmentSource& source, size_t node_count, uint64_t (*hash)(Bytes) = page_checksum);
  ~Pool();

  /// Stores a page with one reference; nothing if the source refuses a segment. An owned page that
  /// equals one in memory on the same node, byte for byte when encoded, shares that copy.
  std::optional<Stored> put(EncodedPage page, Kind kind, Node node);

  /// Enters copies of a file's pages where they lie, each with one reference. They ascend, from the
  /// first on at multiples of Blob::kAlignment, and within kFrameSize.
  std::vector<Stored> borrow(std::span<const EncodedPage> pages, Loan& loan);

  /// Drops one reference from each, skipping kNone. Empty segments go back to the source. Returns
  /// the sum of the pages' sizes.
  uint64_t release(std::span<const BlobId> ids);

  std::vector<Info> describe(std::span<const BlobId> ids) const;
  /// Leases the first of `ids`, as many as `limits` allow. Takes the pool's lock once, as does the
  /// lease's end, and waits only while compact() slides the pages of one of their segments.
  Lease open(std::span<const BlobId> ids, LeaseLimits limits = {SIZE_MAX, SIZE_MAX, SIZE_MAX});

  /// Moves live pages out of segments that are less than `occupancy_percent` full. Returns the
  /// bytes by which the pool's memory shrank. Bounded by `segment_limit` emptied segments.
  /// Never asks the source for a segment.
  size_t compact(unsigned occupancy_percent, size_t segment_limit);

  /// Picks the oldest owned segments, or open ones if there is no other. Their pages stay
  /// readable, and their bytes unchanged until finish_spill() or abort_spill() is called for each.
  std::vector<Outgoing> begin_spill(size_t segment_limit);
  /// The segment is safely in `extent`. Its memory goes back once no lease is on it.
  void finish_spill(SegmentId id, DiskExtent extent);
  void abort_spill(SegmentId id);

  /// The dead parts of one extent; nothing once all have been reported. The caller must be done
  /// with an extent's earlier reports before it reuses the extent.
  std::optional<DeadSpace> take_dead_disk_space();

  /// Cheap, unlike stats(): the bytes that compact() could give back at best.
  uint64_t dead_bytes() const;
  /// Cheap: whether take_dead_disk_space() has anything to look at.
  bool has_dead_disk_space() const;
  /// Takes no lock: the memory held beside the segments.
  uint64_t table_bytes() const { return table_bytes_; }
  /// Takes no lock: whole segments of Kind::kCache, and loans.
  uint64_t cache_segment_bytes() const { return cache_segment_bytes_; }
  /// Cheap: owned segments in memory, open ones too, that are not being spilled.
  uint64_t spillable_segments() const;
  Stats stats() const;

  /// Recounts every invariant and aborts if one is broken. Slow: for tests.
  void audit() const;

 private:
  /// The unspilled segments of one node and kind. Pages are appended to the open one.
  struct Lane {
    SegmentId open = SegmentId::kNone;
    uint64_t segments = 0;
    /// The sum of those segments' `live`.
    uint64_t live = 0;
  };

  /// The state of one kind.
  struct Store {
    /// Unspilled segments by serial number, so oldest first.
    std::map<uint64_t, SegmentId> by_age;
    /// Segments that hold memory: those, and spilled ones that are still leased.
    uint64_t segments_held = 0;
    uint64_t page_bytes = 0;
    uint64_t zero_references = 0;
  };

  // Zero pages have no record, so that storing one cannot fail.
  static constexpr BlobId kOwnedZero{UINT32_MAX};
  static constexpr BlobId kCacheZero{UINT32_MAX - 1};
  static bool is_zero(BlobId id) { return id >= kCacheZero; }

  static size_t lane_index(Node node, Kind kind) {
    return static_cast<size_t>(node) * 2 + static_cast<size_t>(kind);
  }
  static Node node_of(const Segment& segment) { return static_cast<Node>(segment.lane / 2); }
  static bool is_owned(const Segment& segment) { return segment.lane % 2 == 0; }
  Store& store_of(const Segment& segment) MEMX_REQUIRES(mutex_) {
    return stores_[segment.lane % 2];
  }
  const Store& store(Kind kind) const MEMX_REQUIRES(mutex_) {
    return stores_[static_cast<size_t>(kind)];
  }

  void end_lease(std::span<const Lease::Pin> pins);

  Place place_of(const Blob& blob) const MEMX_REQUIRES(mutex_);
  SegmentId segment_with_room(size_t lane, uint32_t footprint) MEMX_REQUIRES(mutex_);
  /// `before`, if given, is the page just before it in the segment, which saves a search.
  void link(BlobId id, SegmentId segment_id, uint32_t offset, BlobId before = BlobId::kNone)
      MEMX_REQUIRES(mutex_);
  /// Has the next pages of its lane go to this segment, if it has more room than the open one.
  void offer_room(SegmentId id) MEMX_REQUIRES(mutex_);
  void unlink(BlobId id) MEMX_REQUIRES(mutex_);
  /// Returns the page's size.
  uint32_t release_one(BlobId id) MEMX_REQUIRES(mutex_);
  void leave_lane(SegmentId id) MEMX_REQUIRES(mutex_);
  /// Gives up what the segment no longer needs, perhaps its record. True if memory went back.
  bool settle(SegmentId id) MEMX_REQUIRES(mutex_);
  // These three release the mutex while they copy.
  size_t compact_lane(size_t lane, unsigned occupancy_percent, size_t segment_limit)
      MEMX_REQUIRES(mutex_);
  void slide(SegmentId id) MEMX_REQUIRES(mutex_);
  void move_pages(SegmentId from, SegmentId to) MEMX_REQUIRES(mutex_);

  uint64_t count_table_bytes() const MEMX_REQUIRES(mutex_);
  void publish_sizes() MEMX_REQUIRES(mutex_) {
    table_bytes_ = count_table_bytes();
    cache_segment_bytes_ = store(Kind::kCache).segments_held * kFrameSize + loan_bytes_;
  }
  void audit_segment(SegmentId id) const MEMX_REQUIRES(mutex_);

  SegmentSource& source_;
  uint64_t (*const hash_)(Bytes);

  /// Taken before mutex_ by compact() and begin_spill(), so that they never pick the same segment.
  Mutex maintenance_mutex_;

  mutable Mutex mutex_;
  /// Signalled when a slide ends, and when the last batch leaves an outgoing segment.
  std::condition_variable copy_ended_;
  BlobTable blobs_ MEMX_GUARDED_BY(mutex_);
  SegmentTable segments_ MEMX_GUARDED_BY(mutex_);
  /// Holds every owned page that is in memory.
  DuplicateIndex duplicates_ MEMX_GUARDED_BY(mutex_) = DuplicateIndex(blobs_);
  std::vector<Lane> lanes_ MEMX_GUARDED_BY(mutex_);
  std::array<Store, 2> stores_ MEMX_GUARDED_BY(mutex_);
  /// Spilled segments with dead space to report, linked through `next_report`.
  SegmentId first_report_ MEMX_GUARDED_BY(mutex_) = SegmentId::kNone;
  uint64_t next_serial_ MEMX_GUARDED_BY(mutex_) = 0;
  uint64_t outgoing_segments_ MEMX_GUARDED_BY(mutex_) = 0;
  /// Segments in memory, counted once for each lease that pins them.
  uint64_t leased_segments_ MEMX_GUARDED_BY(mutex_) = 0;
  uint64_t loan_bytes_ MEMX_GUARDED_BY(mutex_) = 0;
  uint64_t spilled_bytes_ MEMX_GUARDED_BY(mutex_) = 0;
  uint64_t released_copies_ MEMX_GUARDED_BY(mutex_) = 0;
  uint64_t released_bytes_ MEMX_GUARDED_BY(mutex_) = 0;
  std::atomic<uint64_t> table_bytes_ = 0;
  std::atomic<uint64_t> cache_segment_bytes_ = 0;
};

}  // namespace memx
