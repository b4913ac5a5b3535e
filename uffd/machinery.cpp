#include "uffd/machinery.h"

#include <pthread.h>

#include <random>

#include "core/sys/thread.h"

namespace memx {
namespace {

uint64_t random_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

IoEngine::Kind engine_kind(Settings::Io choice) {
  if (choice == Settings::Io::kAuto) return IoEngine::Kind::kAuto;
  return choice == Settings::Io::kUring ? IoEngine::Kind::kUring : IoEngine::Kind::kPread;
}

}  // namespace

Machinery::Machinery(std::unique_ptr<FaultBackend> fault_backend, const Settings& settings,
                     MemoryProbe probe)
    : cores(sys::usable_cores()),
      wanted_threads(settings.threads),
      wanted_io(engine_kind(settings.io)),
      stamp_seed(random_seed()),
      backend(std::move(fault_backend)),
      governor(budget, std::move(probe)) {}

Status Machinery::start_threads() {
  MEMX_ASSIGN(io, IoEngine::create(wanted_io));
  spill.use(*io);
  MEMX_TRY(workers.start(wanted_threads,
                         [this](const Fault& fault, Node node) { faults.handle(fault, node); }));
  MEMX_TRY(keeper.start());
  // Last, so that the files take no descriptors that the rest cannot do without.
  spill.open_files();
  workers.resume();
  return {};
}

Machinery::~Machinery() {
  keeper.stop();
  workers.stop();
  // Its thread may still be on its way out of posting a task.
  io.reset();
}

std::shared_ptr<Region> Machinery::region_at(const std::byte* address) const {
  auto after = regions.upper_bound(address);
  if (after == regions.begin()) return nullptr;
  const auto& [start, region] = *--after;
  return address < start + region->bytes().size() ? region : nullptr;
}

const Shares& Machinery::divide_budget(Time now) {
  // Decoding comes with faults and shares cores and memory with the application. Where the disk is
  // nearly as fast, a pool has measured slower than none.
  constexpr double kDecodeWorth = 0.6;
  const size_t decoders = std::min<size_t>(decoders_for(budget.limit()), 4);
  const double decoding_cores =
      kDecodeWorth *
      static_cast<double>(std::clamp<uint64_t>(left_after(cores, readers.count()), 1, decoders));
  pace_decoders();
  governor.set_floor(held_bytes + budget.limit() - most_held(budget.limit()));
  const Shares& shares = residency.divide({.readers = readers.count(),
                                           .disk_rate = disk_rate.rate(),
                                           .decode_rate = decode_rate.rate() * decoding_cores,
                                           .disk_utilization = disk_rate.utilization()},
                                          reserve(), now);
  read_gate.set_limit(
      std::max<size_t>(2, shares.read_ahead * std::max<size_t>(readers.count(), 1) / 2));
  return shares;
}

// Decoders that took the readers' cores would work through a whole batch while the readers, whose
// faults start the next reads, waited.
void Machinery::pace_decoders() {
  const uint64_t free_cores = left_after(cores, left_after(readers.count(), stalls.threads()));
  workers.limit_background(std::clamp<uint64_t>(free_cores, 1, decoders_for(budget.limit())));
}

uint64_t Machinery::reserve_under(uint64_t limit) const {
  return workers.background_threads(decoders_for(limit)) * kFrameSize;
}

uint64_t Machinery::most_held(uint64_t limit) const {
  constexpr uint64_t kRoomToWork = 3 * kFrameSize;
  return left_after(limit, budget.used(Budget::Use::kBookkeeping) +
                               budget.used(Budget::Use::kPinned) + reserve_under(limit) +
                               kRoomToWork);
}

void Machinery::claim(Frame& frame) {
  MEMX_CHECK(!frame.busy);
  frame.busy = true;
  ++frame.region.claims;
  ++claims;
}

void Machinery::release(Lock& lock, Frame& frame, Time read_until) {
  MEMX_CHECK(frame.busy);
  frame.busy = false;
  --frame.region.claims;
  --claims;
  residency.refile(frame);
  changed.notify_all();
  faults.memory_may_be_free();
  if (frame.blocked == 0) return;

  // Those whose page is still missing fault again.
  stalls.end(frame, Clock::now(), read_until);
  pace_decoders();
  const MutableBytes range = frame.bytes();
  const Unlocked unlocked(lock);
  backend->wake(range);
}

void Machinery::wait_for_claim(Lock& lock, const Frame& frame) {
  changed.wait(lock, [&] { return !frame.busy; });
}

Workbench& Workbench::of_this_thread() {
  // A plain pointer, because memx is still called after a thread's destructors have run: from
  // atexit handlers, for one. A workbench made that late is leaked.
  static thread_local Workbench* workbench = nullptr;
  if (workbench != nullptr) return *workbench;

  // Not a thread_local with a destructor: glibc aborts if it has no memory to register that.
  static const std::optional<pthread_key_t> cleaner = [] {
    pthread_key_t key{};
    const auto clean = [](void*) { delete std::exchange(workbench, nullptr); };
    return ::pthread_key_create(&key, clean) == 0 ? std::optional(key) : std::nullopt;
  }();
  // zstd allocates with malloc.
  workbench = MustFinish::retrying([] { return new Workbench; });
  if (cleaner) ::pthread_setspecific(*cleaner, workbench);
  return *workbench;
}

}  // namespace memx
