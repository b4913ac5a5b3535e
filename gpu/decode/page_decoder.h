// One block of lanes decodes one page: raw, zero, packed, or planes without zstd (docs/codecs.md).
#pragma once

#include "gpu/decode/page_writer.h"

namespace memx::gpu::decode {

/// For one page. Every lane of the block has its own, and all make the same calls.
template <class Block>
class PageDecoder {
 public:
  MEMX_DEVICE PageDecoder(Block& block, Shared& shared) : block_(block), shared_(shared) {}

  /// False, with nothing written, if the page is not valid or has another codec. Whatever the
  /// batch holds, only it is read, and only this page's part of the output is written.
  MEMX_DEVICE bool decode(const Job& job, uint32_t page) {
    if (page >= job.batch_size / sizeof(PageEntry)) return false;
    const PageEntry entry = reinterpret_cast<const PageEntry*>(job.batch)[page];
    const uint32_t quads = (entry.size + kAlignment - 1) / kAlignment;
    if (entry.size > kPageBytes || entry.offset % kAlignment != 0 ||
        uint64_t{entry.offset} + quads * kAlignment > job.batch_size) {
      return false;
    }
    load(reinterpret_cast<const Quad*>(job.batch + entry.offset), quads);
    end_ = entry.size;

    Planes planes{};
    if (entry.codec == kRaw) {
      planes.size = entry.size;
    } else if (entry.codec == kZero) {
      if (entry.size != 0) return false;
    } else if (entry.codec == kPacked) {
      if (!read_packed_form(planes)) return false;
    } else {
      if (entry.codec != kTiered && entry.codec != kByteSplit && entry.codec != kBitPlanes) {
        return false;
      }
      if (!read_planes(planes)) return false;
    }
    const uint32_t start = page * kPageBytes;
    PageWriter<Block>(block_, shared_)
        .store(planes, reinterpret_cast<Quad*>(job.out + start),
               start < job.out_size ? job.out_size - start : 0);
    return true;
  }

 private:
  template <class T>
  using PerLane = typename Block::template PerLane<T>;

  enum : uint32_t {
    kRaw = 0,
    kZero = 1,
    kTiered = 4,
    kByteSplit = 6,
    kBitPlanes = 7,
    kPacked = 13
  };
  enum : uint32_t { kConstantPlane, kRawPlane, kPackedPlane };
  static constexpr uint32_t kMaxTiers = 8;
  static constexpr uint32_t kTierEntrySize = 5;
  static constexpr uint32_t kPackedBlockValues = 64;
  static constexpr uint32_t kPackedBlockSize = 96;
  static constexpr uint32_t kPackedTableSize = 16;
  static constexpr uint32_t kExceptionSize = 3;
  /// A lane takes as many values as one word of a bit plane has bits.
  static constexpr uint32_t kRun = 32;
  static constexpr uint32_t kRound = kLanes * kRun;

  /// The values of one lane.
  struct Run {
    Quad half[2];
    MEMX_DEVICE uint32_t& word(uint32_t index) { return half[index / 4].word[index % 4]; }
  };

  MEMX_DEVICE static uint32_t bit_plane_size(uint32_t count) { return (count + 7) / 8; }

  MEMX_DEVICE uint32_t byte_at(uint32_t at) const {
    return reinterpret_cast<const uint8_t*>(shared_.quads)[at];
  }
  MEMX_DEVICE uint32_t word_at(uint32_t at) const { return shared_word<Block>(shared_, at); }
  MEMX_DEVICE Run& run_at(uint32_t at) {
    return *reinterpret_cast<Run*>(&shared_.quads[at / kAlignment]);
  }

  /// The bits of a run in a bit plane of `count` values, without the spare ones.
  MEMX_DEVICE uint32_t bits_at(uint32_t plane, uint32_t first, uint32_t count) const {
    if (first >= count) return 0;
    const uint32_t bits = word_at(plane + first / 8);
    return count - first >= kRun ? bits : bits & ((1U << (count - first)) - 1);
  }

  /// Passes over `size` bytes of input. Nothing may be read there unless this says that they exist.
  MEMX_DEVICE bool take(uint32_t size) {
    next_ += size;
    return next_ <= end_;
  }

  MEMX_DEVICE void load(const Quad* encoded, uint32_t quads) {
    block_.step([&](uint32_t lane) {
      // All loads are issued before the first is needed, so their latencies overlap.
      constexpr uint32_t kEach = kPageBytes / kAlignment / kLanes;
      Quad loaded[kEach] = {};
      MEMX_UNROLL
      for (uint32_t i = 0; i < kEach; ++i) {
        if (i * kLanes + lane < quads) loaded[i] = encoded[i * kLanes + lane];
      }

      // Bytes 0 to 2 are the tier's symbols, and 4 to 7 its next escapes.
      static_assert(kLanes == 256, "each lane fills one selector");
      uint32_t selector = 0;
      uint32_t next_escape = 4;
      MEMX_UNROLL
      for (uint32_t i = 0; i < 4; ++i) {
        const uint32_t code = (lane >> i & 1) | (lane >> (3 + i) & 2);
        selector |= (code == 3 ? next_escape++ : code) << 4 * i;
      }
      shared_.selectors[lane] = static_cast<uint16_t>(selector);

      MEMX_UNROLL
      for (uint32_t i = 0; i < kEach; ++i) {
        if (i * kLanes + lane < quads) shared_.quads[i * kLanes + lane] = loaded[i];
      }
    });
  }

  MEMX_DEVICE bool read_planes(Planes& planes) {
    if (!take(4)) return false;
    const uint32_t count = word_at(0) & 0xFFFF;
    const uint32_t methods = byte_at(3);
    planes.shape = byte_at(2);
    const uint32_t width = width_of(planes.shape);
    planes.size = count * width;
    if (planes.shape > kFp32 || count == 0 || planes.size > kPageBytes) return false;
    if (methods >> 2 * width != 0) return false;

    for (uint32_t index = width; index-- > 0;) {
      const uint32_t method = methods >> 2 * index & 3;
      uint32_t at = kPlanesStart + index * (kPageBytes / width);
      if (method == kRawPlane) {
        at = next_;
        if (!take(count)) return false;
      } else if (method > kPackedPlane || !unpack(method == kPackedPlane, count, at)) {
        return false;
      }
      // An array that is indexed by a variable would not stay in registers.
      MEMX_UNROLL
      for (uint32_t i = 3; i > 0; --i) planes.at[i] = planes.at[i - 1];
      planes.at[0] = at;
    }
    return next_ == end_;
  }

  /// A constant plane is like a packed one with no tiers and nothing sliced.
  MEMX_DEVICE bool unpack(bool packed, uint32_t count, uint32_t room) {
    if (packed && !take(2)) return false;
    const uint32_t sliced = packed ? byte_at(next_ - 2) : 0;
    const uint32_t tiers = packed ? byte_at(next_ - 1) : 0;
    if (tiers == 0 ? !take(1) : !read_tiers(tiers, count, room)) return false;
    if (tiers != 0 && sliced == 0) return true;

    const uint32_t base = byte_at(next_ - 1) * 0x01010101U;
    const uint32_t bit_planes = next_;
    if (!take(Block::count_ones(sliced) * bit_plane_size(count))) return false;
    block_.step([&](uint32_t lane) {
      for (uint32_t first = lane * kRun; first < count; first += kRound) {
        Run run = {{{{base, base, base, base}}, {{base, base, base, base}}}};
        if (tiers != 0) run = run_at(room + first);
        uint32_t plane = bit_planes;
        for (uint32_t rest = sliced; rest != 0; rest &= rest - 1, plane += bit_plane_size(count)) {
          const uint32_t bit = rest & (0 - rest);
          const uint32_t bits = bits_at(plane, first, count);
          // The product puts bit i of a nibble into byte i.
          MEMX_UNROLL
          for (uint32_t i = 0; i < kRun / 4; ++i) {
            run.word(i) ^= ((bits >> 4 * i & 15) * 0x00204081U & 0x01010101U) * bit;
          }
        }
        run_at(room + first) = run;
      }
    });
    return true;
  }

  MEMX_DEVICE bool read_tiers(uint32_t tiers, uint32_t count, uint32_t room) {
    const uint32_t table = next_;
    if (tiers > kMaxTiers || !take(tiers * kTierEntrySize)) return false;
    // A tier has as many codes as the one before it has escapes.
    const auto codes_in = [&](uint32_t tier) {
      return tier == 0 ? count : word_at(table + tier * kTierEntrySize - 2) & 0xFFFF;
    };
    for (uint32_t tier = 0; tier < tiers; ++tier) {
      if (codes_in(tier + 1) > codes_in(tier)) return false;
      if (!take(2 * bit_plane_size(codes_in(tier)))) return false;
    }
    uint32_t codes = next_;
    uint32_t escapes = next_;
    if (!take(codes_in(tiers))) return false;

    for (uint32_t tier = tiers; tier-- > 0; escapes = room) {
      codes -= 2 * bit_plane_size(codes_in(tier));
      const uint32_t symbols = word_at(table + tier * kTierEntrySize);
      if (!expand(symbols, codes, codes_in(tier), escapes, codes_in(tier + 1), room)) return false;
    }
    return true;
  }

  /// Puts a tier's values in `room`, where its escapes may be too. An escape never lies after the
  /// value that it becomes, so going from the end overwrites none that is still needed.
  MEMX_DEVICE bool expand(uint32_t symbols, uint32_t codes, uint32_t count, uint32_t escapes,
                          uint32_t unused, uint32_t room) {
    for (uint32_t round = (count + kRound - 1) / kRound; round-- > 0;) {
      const auto first = [&](uint32_t lane) { return round * kRound + lane * kRun; };
      PerLane<uint32_t> low, high, escaped, before;
      block_.each([&](uint32_t lane) {
        low[lane] = bits_at(codes, first(lane), count);
        high[lane] = bits_at(codes + bit_plane_size(count), first(lane), count);
        escaped[lane] = Block::count_ones(low[lane] & high[lane]);
      });
      const uint32_t total = prefix_sum(escaped, before);
      if (total > unused) return false;
      unused -= total;

      PerLane<Run> runs;
      block_.step([&](uint32_t lane) {
        if (first(lane) >= count) return;
        uint32_t at = escapes + unused + before[lane];
        MEMX_UNROLL
        for (uint32_t i = 0; i < kRun / 4; ++i) {
          const uint32_t lows = low[lane] >> 4 * i & 15;
          const uint32_t highs = high[lane] >> 4 * i & 15;
          runs[lane].word(i) =
              Block::pick_bytes(symbols, word_at(at), shared_.selectors[highs << 4 | lows]);
          at += Block::count_ones(lows & highs);
        }
      });
      block_.step([&](uint32_t lane) {
        if (first(lane) < count) run_at(room + first(lane)) = runs[lane];
      });
    }
    return unused == 0;
  }

  /// Makes two planes of the packed form of BF16.
  MEMX_DEVICE bool read_packed_form(Planes& planes) {
    if (!take(2)) return false;
    const uint32_t list_end = end_ - 2;
    const uint32_t count = word_at(list_end) & 0xFFFF;
    if (count == 0 || count > kPageBytes / 2 || count % kPackedBlockValues != 0) return false;
    const uint32_t table = count / kPackedBlockValues * kPackedBlockSize;
    const uint32_t list = table + kPackedTableSize;
    if (list > list_end || (list_end - list) % kExceptionSize != 0) return false;
    if (!positions_rise(list, list_end)) return false;

    constexpr uint32_t kLow = kPlanesStart, kHigh = kPlanesStart + kPageBytes / 2;
    planes = {kTwoBytes, 2 * count, {kLow, kHigh, 0, 0}};
    block_.step([&](uint32_t lane) {
      static_assert(kRound == kPageBytes / 2 && 2 * kRun == kPackedBlockValues,
                    "each lane takes half a block, and one round takes the page");
      if (lane * kRun >= count) return;
      const uint32_t start = lane / 2 * kPackedBlockSize;
      const Quad high_bytes = shared_.quads[table / kAlignment];
      Run run = run_at(start);
      MEMX_UNROLL
      for (uint32_t i = 0; i < kRun / 4; ++i) {
        run.word(i) = translate(run.word(i) >> lane % 2 * 4, high_bytes);
      }
      run_at(kHigh + lane * kRun) = run;
      run_at(kLow + lane * kRun) = run_at(start + kRun + lane % 2 * kRun);
    });
    block_.step([&](uint32_t lane) {
      uint8_t* high_bytes = reinterpret_cast<uint8_t*>(shared_.quads) + kHigh;
      for_own_exceptions(lane, list, list_end, [&](uint32_t at) {
        high_bytes[word_at(at) & 0xFFFF] = static_cast<uint8_t>(byte_at(at + 2));
      });
    });
    return true;
  }

  template <class Visit>
  MEMX_DEVICE static void for_own_exceptions(uint32_t lane, uint32_t list, uint32_t list_end,
                                             Visit visit) {
    constexpr uint32_t kStride = kLanes * kExceptionSize;
    for (uint32_t at = list + lane * kExceptionSize; at < list_end; at += kStride) visit(at);
  }

  /// The last exception is compared with the number of values, which follows it.
  MEMX_DEVICE bool positions_rise(uint32_t list, uint32_t list_end) {
    PerLane<uint32_t> wrong, before;
    block_.each([&](uint32_t lane) {
      wrong[lane] = 0;
      for_own_exceptions(lane, list, list_end, [&](uint32_t at) {
        if ((word_at(at) & 0xFFFF) >= (word_at(at + kExceptionSize) & 0xFFFF)) wrong[lane] = 1;
      });
    });
    return prefix_sum(wrong, before) == 0;
  }

  /// The table's entries for the lower nibbles of four bytes.
  MEMX_DEVICE static uint32_t translate(uint32_t codes, const Quad& table) {
    // pick_bytes() reaches eight entries, so a code's top bit chooses between two results.
    const uint32_t places = codes & 0x07070707U;
    const uint32_t selector = Block::pick_bytes(places | places >> 4, 0, 0x4420);
    const uint32_t is_upper = (codes >> 3 & 0x01010101U) * 0xFF;
    return (Block::pick_bytes(table.word[0], table.word[1], selector) & ~is_upper) |
           (Block::pick_bytes(table.word[2], table.word[3], selector) & is_upper);
  }

  /// Gives each lane the sum of the counts, 0 to kRun, of the lanes below it, and returns that of
  /// all. A barrier must come between two calls.
  MEMX_DEVICE uint32_t prefix_sum(PerLane<uint32_t>& counts, PerLane<uint32_t>& before) {
    block_.each([&](uint32_t lane) { before[lane] = 0; });
    MEMX_UNROLL
    for (uint32_t bit = 1; bit <= kRun; bit *= 2) {
      auto votes = block_.ballot([&](uint32_t lane) { return (counts[lane] & bit) != 0; });
      block_.each([&](uint32_t lane) {
        before[lane] += Block::count_ones(votes[lane] & ((1U << lane % kWarp) - 1)) * bit;
      });
    }
    block_.step([&](uint32_t lane) {
      if (lane % kWarp == kWarp - 1) shared_.warp_sums[lane / kWarp] = before[lane] + counts[lane];
    });
    uint32_t total = 0;
    MEMX_UNROLL
    for (uint32_t warp = 0; warp < kLanes / kWarp; ++warp) {
      const uint32_t sum = shared_.warp_sums[warp];
      block_.each([&](uint32_t lane) { before[lane] += warp < lane / kWarp ? sum : 0; });
      total += sum;
    }
    return total;
  }

  Block& block_;
  Shared& shared_;
  /// The input that has not been taken yet.
  uint32_t next_ = 0;
  uint32_t end_ = 0;
};

}  // namespace memx::gpu::decode
