#include "uffd/transfer/decoder_pace.h"

#include "uffd/policy/shares.h"

namespace memx {

void DecoderPace::update() {
  const uint64_t running = left_after(readers_.count(), table_.stalls().threads());
  workers_.limit_background(
      std::clamp<uint64_t>(left_after(cores_, running), 1, decoders_for(budget_.limit())));
}

double DecoderPace::decoding_cores() const {
  // Decoding comes with faults and shares cores and memory with the application. Where the disk is
  // nearly as fast, a pool has measured slower than none.
  constexpr double kDecodeWorth = 0.6;
  const size_t decoders = std::min<size_t>(decoders_for(budget_.limit()), 4);
  return kDecodeWorth * static_cast<double>(std::clamp<uint64_t>(
                            left_after(cores_, readers_.count()), 1, decoders));
}

size_t DecoderPace::most_decoders(uint64_t limit) const {
  return workers_.background_threads(decoders_for(limit));
}

}  // namespace memx
