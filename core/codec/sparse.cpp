#include "core/codec/sparse.h"

#include <algorithm>

namespace memx::codecs {

size_t sparse_encode(Octets plain, MutableOctets out) {
  size_t size = 0;
  for (size_t at = 0; at < plain.size(); ++at) {
    // A longer gap is bridged by listing one of its zeros.
    const size_t start = at;
    const size_t furthest = std::min(at + UINT8_MAX, plain.size() - 1);
    while (at + 8 <= furthest && read_number<uint64_t>(&plain[at]) == 0) at += 8;
    while (at < furthest && plain[at] == 0) ++at;
    if (size + 2 > out.size()) return kNoFit;
    out[size++] = static_cast<uint8_t>(at - start);
    out[size++] = plain[at];
  }
  return size;
}

size_t sparse_decode(Octets encoded, MutableOctets out) {
  if (encoded.empty() || encoded.size() % 2 != 0) return kNoFit;
  std::memset(out.data(), 0, out.size());
  size_t at = 0;
  for (size_t pair = 0; pair < encoded.size(); pair += 2) {
    at += encoded[pair];
    if (at >= out.size()) return kNoFit;
    out[at++] = encoded[pair + 1];
  }
  return out.size();
}

}  // namespace memx::codecs
