#include "core/codec/tiers.h"

#include <algorithm>

#include "core/codec/sample.h"

namespace memx::codecs {

size_t TierEncoder::prepare(Octets padded_values, uint8_t field, uintptr_t upcoming) {
  codes_size_ = 0;
  leftovers_ = padded_values;
  std::array<Symbols, 2> ranked{};
  for (tiers_ = 0; tiers_ < kMaxTiers; ++tiers_) {
    const size_t count = leftovers_.size();
    const size_t size = 2 * bit_plane_size(count);
    if (count <= size + kTierEntrySize) break;
    // Rare values are ranked from the escapes, where a small sample can tell them apart.
    if (tiers_ % 2 == 0) ranked = commonest_values(kernels_, leftovers_, field);
    const Symbols symbols = ranked[tiers_ % 2];
    uint8_t* escapes = escapes_[tiers_ % 2].data();
    const size_t escaped = kernels_.encode_tier(leftovers_.data(), count, field, symbols,
                                                &codes_[codes_size_], escapes, upcoming);
    upcoming += count;
    if (count - escaped <= size + kTierEntrySize) break;

    uint8_t* entry = &entries_[tiers_ * kTierEntrySize];
    write_number(std::ranges::copy(symbols, entry).out, static_cast<uint16_t>(escaped));
    codes_size_ += size;
    leftovers_ = {escapes, escaped};
  }
  return tiers_ == 0 ? kNoFit : 1 + tiers_ * kTierEntrySize + codes_size_ + leftovers_.size();
}

uint8_t* TierEncoder::write(uint8_t* out) const {
  *out++ = static_cast<uint8_t>(tiers_);
  out = std::copy_n(entries_.data(), tiers_ * kTierEntrySize, out);
  out = std::copy_n(codes_.data(), codes_size_, out);
  return std::copy_n(leftovers_.data(), leftovers_.size(), out);
}

uint8_t* write_no_tiers(uint8_t value, uint8_t* out) {
  *out++ = 0;
  *out++ = value;
  return out;
}

bool decode_tiers(const Kernels& kernels, Cursor& input, size_t count, uint8_t* padded_values,
                  uint8_t* padded_spare) {
  const uint8_t* first = input.take(1);
  if (first == nullptr || *first > kMaxTiers) return false;
  const size_t tiers = *first;
  if (tiers == 0) {
    const uint8_t* value = input.take(1);
    if (value != nullptr) std::memset(padded_values, *value, count);
    return value != nullptr;
  }
  const uint8_t* entries = input.take(tiers * kTierEntrySize);
  if (entries == nullptr) return false;

  std::array<size_t, kMaxTiers + 1> counts{count};
  std::array<const uint8_t*, kMaxTiers> codes{};
  for (size_t tier = 0; tier < tiers; ++tier) {
    counts[tier + 1] = read_number<uint16_t>(entries + tier * kTierEntrySize + sizeof(Symbols));
    codes[tier] = input.take(2 * bit_plane_size(counts[tier]));
    if (codes[tier] == nullptr || counts[tier + 1] > counts[tier]) return false;
  }
  const uint8_t* leftovers = input.take(counts[tiers]);
  if (leftovers == nullptr) return false;

  // The tiers are all arithmetic, which hides the wait for the next page. Pages lie one after
  // another, and a page from the disk is first read by its checksum, which cannot hide any.
  auto upcoming = reinterpret_cast<uintptr_t>(input.end());
  const std::array buffers{padded_values, padded_spare};
  std::memcpy(buffers[tiers % 2], leftovers, counts[tiers]);
  for (size_t tier = tiers; tier-- > 0;) {
    const auto symbols = read_number<Symbols>(entries + tier * kTierEntrySize);
    const size_t used = kernels.decode_tier(codes[tier], counts[tier], symbols,
                                            buffers[(tier + 1) % 2], buffers[tier % 2], upcoming);
    if (used != counts[tier + 1]) return false;
    upcoming += counts[tier];
  }
  return true;
}

}  // namespace memx::codecs
