// A segment source and pages for the tests of the pool and the spill file.
#pragma once

#include <atomic>
#include <cstring>

#include "core/pool/pool.h"
#include "core/sys/memory.h"
#include "tests/support/expect.h"
#include "tests/support/weights.h"

namespace memx::test {

/// Unmaps what comes back, so that a late access crashes. The pool's lock guards its calls.
class MappedSource : public SegmentSource {
 public:
  ~MappedSource() override { EXPECT_EQ(held, 0U); }

  std::byte* take_segment(Node node) override {
    if (held >= limit) return nullptr;
    sys::Mapping mapping = must(sys::Mapping::create(kFrameSize, kFrameSize));
    std::byte* data = mapping.data();
    segments_[data] = {std::move(mapping), node};
    ++held;
    return data;
  }

  void return_segment(std::byte* segment, Node node) override {
    EXPECT_EQ(segments_.at(segment).second, node);
    segments_.erase(segment);
    --held;
  }

  std::atomic<size_t> held = 0;
  std::atomic<size_t> limit = SIZE_MAX;

 private:
  std::map<std::byte*, std::pair<sys::Mapping, Node>> segments_;
};

/// A stored page, and the recipe for its bytes.
struct Page {
  uint64_t seed = 0;
  size_t size = kPageSize;
  BlobId id = BlobId::kNone;

  /// Pages of at least 8 bytes differ if their seeds do.
  std::vector<std::byte> bytes() const {
    static const std::vector<std::byte> noise = random_bytes(2 * kPageSize, 1);
    const std::byte* start = noise.data() + seed * 7919 % kPageSize;
    std::vector<std::byte> out(start, start + size);
    if (size >= sizeof seed) std::memcpy(out.data(), &seed, sizeof seed);
    return out;
  }

  bool equals(EncodedPage page) const {
    const std::vector<std::byte> expected = bytes();
    return page.codec == Codec::kLz4 && page.bytes.size() == size &&
           std::memcmp(page.bytes.data(), expected.data(), size) == 0;
  }

  std::optional<Pool::Stored> put(Pool& pool, Pool::Kind kind = Pool::Kind::kOwned,
                                  Node node = Node{0}) {
    const std::optional<Pool::Stored> stored = pool.put({Codec::kLz4, bytes()}, kind, node);
    if (stored) id = stored->id;
    return stored;
  }
};

inline std::vector<Page> put_pages(Pool& pool, size_t count, size_t size = kPageSize,
                                   uint64_t first_seed = 0) {
  std::vector<Page> pages;
  for (size_t i = 0; i < count; ++i) {
    pages.push_back({first_seed + i, size});
    EXPECT_TRUE(pages.back().put(pool));
  }
  return pages;
}

inline Pool::Lease lease_on(Pool& pool, BlobId id) { return pool.open({&id, 1}); }

inline std::vector<BlobId> ids_of(const std::vector<Page>& pages) {
  std::vector<BlobId> ids(pages.size());
  std::ranges::transform(pages, ids.begin(), &Page::id);
  return ids;
}

inline Pool::Info info_of(const Pool& pool, BlobId id) { return pool.describe({&id, 1})[0]; }

inline void release(Pool& pool, BlobId id) { pool.release({&id, 1}); }

/// Releases and forgets the pages whose seeds `chosen` picks.
template <class Choose>
void release_if(Pool& pool, std::vector<Page>& pages, Choose chosen) {
  std::erase_if(pages, [&](const Page& page) {
    if (chosen(page.seed)) release(pool, page.id);
    return chosen(page.seed);
  });
}

}  // namespace memx::test
