#include "uffd/transfer/decoder_pace.h"

#include "uffd/policy/shares.h"

namespace memx {

void DecoderPace::update() {
  const size_t stalled = table_.stalls().threads();
  const WorkerPool::Pace pace{.running_readers = left_after(readers_.count(), stalled),
                              .reader_waits = stalled > 0,
                              .most = most_decoders(budget_.limit())};
  if (workers_.set_pace(pace)) table_.mutex().run_on_release(wake_decoders_);
}

double DecoderPace::decoding_cores() const {
  // Decoding comes with faults and shares cores and memory with the application. Where the disk is
  // nearly as fast, a pool has measured slower than none.
  constexpr double kDecodeWorth = 0.6;
  return kDecodeWorth *
         static_cast<double>(decoders_to_run({.cores = cores_,
                                              .running_readers = readers_.count(),
                                              .backlog = SIZE_MAX,
                                              .most = most_decoders(budget_.limit())}));
}

size_t DecoderPace::most_decoders(uint64_t limit) const {
  return std::min({decoders_for(limit), workers_.decoder_count(), std::max<size_t>(cores_, 2)});
}

}  // namespace memx
