#include "uffd/transfer/disk.h"

namespace memx {
namespace {

IoEngine::Kind engine_kind(Settings::Io choice) {
  if (choice == Settings::Io::kAuto) return IoEngine::Kind::kAuto;
  return choice == Settings::Io::kUring ? IoEngine::Kind::kUring : IoEngine::Kind::kPread;
}

}  // namespace

Status Disk::start() {
  MEMX_ASSIGN(engine_, IoEngine::create(engine_kind(wanted_)));
  return {};
}

void Disk::after_fork_in_child() {
  if (IoEngine* engine = engine_.release()) engine->abandon();
  bytes_read_ = 0;
}

uint64_t Disk::count(const std::vector<Transfer>& transfers) {
  uint64_t bytes = 0;
  for (const Transfer& transfer : transfers) bytes += transfer.buffer.size();
  bytes_read_ += bytes;
  return bytes;
}

// Of two that race either will do.
void Disk::note_latency(Duration took) {
  const Duration least = latency_;
  if (least == Duration::zero() || took < least) latency_ = took;
}

void Disk::read(Read read, IoEngine::Completion done) {
  if (!read.ahead) return submit(std::move(read), std::move(done));
  gate_.enter([this, read = std::move(read), done = std::move(done)]() mutable {
    submit(std::move(read), std::move(done));
  });
}

void Disk::submit(Read read, IoEngine::Completion done) {
  if (read.plain_bytes) meter_.begin();
  const bool large = count(read.transfers) >= kFrameSize / 2;
  engine_->submit(IoEngine::Direction::kRead, std::move(read.transfers),
                  [this, plain_bytes = read.plain_bytes, ahead = read.ahead, large,
                   since = clock_.now(), done = std::move(done)](Status status) {
                    if (plain_bytes) meter_.end(*plain_bytes);
                    if (large && status.ok()) note_latency(clock_.now() - since);
                    if (ahead) gate_.leave();
                    done(std::move(status));
                  });
}

Status Disk::read_and_wait(std::vector<Transfer> transfers) {
  count(transfers);
  return engine_->run(IoEngine::Direction::kRead, std::move(transfers));
}

}  // namespace memx
