#include "core/commons/seat.h"

#include "core/commons/layout.h"

namespace memx::commons {

using sys::MemoryFile;

uint64_t Seat::log_offset() const { return (number_ + 1) * kLogSize; }

std::vector<Seat::Record> Seat::read_all(const MemoryFile& file) {
  std::vector<Record> records(kSeats);
  if (!file.read(kSeatsOffset, std::as_writable_bytes(std::span(records))).ok()) records.clear();
  return records;
}

Result<Seat> Seat::read(const MemoryFile& file, size_t number) {
  Seat seat(number);
  MEMX_TRY(file.read(kSeatsOffset + number * sizeof(Record),
                     std::as_writable_bytes(std::span(&seat.record_, 1))));
  return seat;
}

Status Seat::write(const MemoryFile& file) const {
  return file.write(kSeatsOffset + number_ * sizeof(Record), std::as_bytes(std::span(&record_, 1)));
}

Result<Seat> Seat::take(const MemoryFile& file) {
  for (size_t number = 0; number < kSeats; ++number) {
    if (!file.try_lock(MemoryFile::Lock::kExclusive, number)) continue;
    MEMX_ASSIGN(Seat seat, read(file, number));
    seat.owes_sweep_ = std::exchange(seat.record_.taken, 1) != 0;
    seat.record_.held = 0;
    seat.free_tail(file);
    MEMX_TRY(seat.write(file));
    return seat;
  }
  return fail(EUSERS, "{} processes share it already", kSeats);
}

void Seat::leave(const MemoryFile& file) {
  free_tail(file);
  record_.taken = owes_sweep_ ? 1 : 0;
  report(file, 0);
  file.unlock(number_);
}

Result<uint64_t> Seat::append(const MemoryFile& file, uint64_t size) {
  if (record_.cursor % kWindowSize + size > kWindowSize) {
    free_tail(file);
    record_.cursor = round_up(record_.cursor, kWindowSize);
  }
  if (record_.cursor + size > kLogSize) return fail(ENOSPC, "the log is at its end");
  const uint64_t start = std::exchange(record_.cursor, record_.cursor + size);
  // First, so that no later owner is given a place that some label names.
  if (const Status written = write(file); !written.ok()) {
    record_.cursor = start;
    return written;
  }
  return log_offset() + start;
}

void Seat::free_tail(const MemoryFile& file) {
  file.free(log_offset() + record_.cursor, tail());
  record_.cursor += tail();
}

void Seat::report(const MemoryFile& file, uint64_t held) {
  record_.held = held;
  // Only figures depend on it.
  (void)write(file);
}

uint64_t Seat::held_by_all(const MemoryFile& file) {
  uint64_t held = 0;
  for (const Record& record : read_all(file)) held += record.held;
  return held;
}

bool Seat::has_company(const MemoryFile& file) { return file.is_locked_by_another(0, kSeats); }

void Seat::bury_dead(const MemoryFile& file, const std::function<void()>& sweep) {
  const std::vector<Record> records = read_all(file);
  std::vector<size_t> dead;
  for (size_t number = 0; number < records.size(); ++number) {
    if (number == number_ || records[number].taken == 0) continue;
    if (file.try_lock(MemoryFile::Lock::kExclusive, number)) dead.push_back(number);
  }
  if (std::exchange(owes_sweep_, false) || !dead.empty()) sweep();
  for (const size_t number : dead) {
    if (Result<Seat> seat = read(file, number); seat.ok()) seat->leave(file);
    file.unlock(number);
  }
}

}  // namespace memx::commons
