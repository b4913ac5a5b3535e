// The pager's way to the disk: the I/O engine, the queue in front of it, and its measured speed.
#pragma once

#include "core/host/settings.h"
#include "core/io/io_engine.h"
#include "uffd/transfer/rate_meter.h"
#include "uffd/transfer/read_gate.h"

namespace memx {

/// Thread-safe, apart from starting and stopping.
class Disk {
 public:
  struct Read {
    std::vector<Transfer> transfers;
    /// For a whole frame, whose read says something of the disk's speed: the plain bytes it gives.
    std::optional<uint64_t> plain_bytes;
    /// Nobody waits for it, so the gate may keep it back.
    bool ahead;
  };

  Disk(Settings::Io wanted, const Clock& clock) : wanted_(wanted), clock_(clock), meter_(clock) {}

  /// Once, and again in a forked child.
  Status start();
  /// Waits for what is under way.
  void stop() { engine_.reset(); }
  void after_fork_in_child();
  IoEngine& engine() const { return *engine_; }

  /// `done` runs on a thread of the engine, and must be brief.
  void read(Read read, IoEngine::Completion done);
  Status read_and_wait(std::vector<Transfer> transfers);
  /// How many reads of read-ahead the disk gets at once; at least 1.
  void limit_read_ahead(size_t reads) { gate_.set_limit(reads); }

  const RateMeter& meter() const { return meter_; }
  /// The least time that a large read has taken, which is one that met no queue; 0 before the
  /// first.
  Duration latency() const { return latency_; }
  /// The next reads may be from another device.
  void forget_latency() { latency_ = Duration::zero(); }
  uint64_t bytes_read() const { return bytes_read_; }

 private:
  /// Returns their size.
  uint64_t count(const std::vector<Transfer>& transfers);
  void note_latency(Duration took);
  void submit(Read read, IoEngine::Completion done);

  const Settings::Io wanted_;
  const Clock& clock_;
  std::unique_ptr<IoEngine> engine_;
  ReadGate gate_;
  RateMeter meter_;
  std::atomic<Duration> latency_ = Duration::zero();
  std::atomic<uint64_t> bytes_read_ = 0;
};

}  // namespace memx
