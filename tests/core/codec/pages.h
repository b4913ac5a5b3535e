// Pages of many kinds, and a round trip that checks itself.
#pragma once

#include <cstring>
#include <vector>

#include "core/codec/codec.h"

namespace memx::test {

/// Allocated at its exact size, so that AddressSanitizer sees any access beyond it.
using Data = std::vector<std::byte>;

/// `size` bytes of the elements `value(0)`, `value(1)` and so on.
template <class T, class Value>
Data elements(Value value, size_t size = kPageSize) {
  Data data(size);
  for (size_t at = 0; at < size; at += sizeof(T)) {
    const auto element = static_cast<T>(value(at / sizeof(T)));
    std::memcpy(&data[at], &element, std::min(sizeof(T), size - at));
  }
  return data;
}

/// A page of bell-shaped floats of that type.
Data weight_page(Element element, uint64_t seed = 1);

struct Example {
  const char* name;
  Data page;
  Hint hint;
  Codec codec;
  /// A bound on the encoded size.
  size_t most;
};

/// Realistic pages, with the codec that each should get. Every codec occurs.
const std::vector<Example>& examples();

struct Stored {
  Codec codec;
  Data bytes;

  EncodedPage page() const { return {codec, bytes}; }
  bool operator==(const Stored&) const = default;
};

/// Encodes and decodes with every kernel set of this CPU and both kinds of store. Throws unless
/// all agree and give back `plain`.
Stored round_trip(const Data& plain, Hint hint);

/// The page that every kernel set decodes, or nothing if all refuse with EIO. Throws otherwise.
Data decode_everywhere(const Stored& stored);

}  // namespace memx::test
