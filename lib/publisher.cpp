#include "lib/publisher.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <mutex>

#include "core/fork_lock.h"
#include "core/host/cores.h"
#include "core/host/memory_facts.h"
#include "core/log.h"
#include "core/must_finish.h"
#include "core/sys/placement.h"
#include "core/sys/thread.h"
#include "core/sys/thread_time.h"
#include "core/watch/block.h"
#include "core/watch/placements.h"
#include "lib/watch/areas.h"
#include "uffd/pager.h"

namespace memx {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;
using std::chrono::steady_clock;

constexpr nanoseconds kBusyPause = 250ms;
constexpr nanoseconds kIdlePause = 1s;
/// However large the process grows, the survey and the rest each get this fraction of a core.
constexpr int kOnePartIn = 400;

constinit std::atomic<Pager*> watched_pager = nullptr;
constinit std::atomic<void (*)(const PagerStats&)> the_listener = nullptr;

void copy_stats(const PagerStats& stats, watch::Totals& totals) {
  totals.fault_backend = watch::Text<16>(stats.fault_backend);
  totals.io_engine = watch::Text<16>(stats.io_engine);
  totals.budget_bytes = stats.budget_bytes;
  totals.managed_bytes = stats.managed_bytes;
  totals.used_bytes = stats.used_bytes;
  totals.peak_used_bytes = stats.peak_used_bytes;
  totals.resident_bytes = stats.resident_bytes;
  totals.pool_bytes = stats.pool_bytes;
  totals.buffer_bytes = stats.buffer_bytes;
  totals.bookkeeping_bytes = stats.bookkeeping_bytes;
  totals.pinned_bytes = stats.pinned_bytes;
  totals.shared_bytes = stats.shared_bytes;
  totals.proportional_bytes = stats.proportional_bytes;
  totals.held_bytes = stats.held_bytes;
  totals.spilled_bytes = stats.pool.spilled_bytes;
  totals.multiplied_bytes = stats.multiplied_bytes;
  totals.pool_hole_bytes = stats.pool.hole_bytes;
  totals.faults = stats.faults;
  totals.stall_nanoseconds = stats.stall_nanoseconds;
  totals.disk_stall_nanoseconds = stats.disk_stall_nanoseconds;
  totals.waiting_nanoseconds = stats.waiting_nanoseconds;
  totals.disk_read_bytes = stats.disk_read_bytes;
  totals.disk_written_bytes = stats.disk_written_bytes;
  totals.evicted_bytes = stats.evicted_bytes;
  totals.read_ahead_frames = stats.read_ahead_frames;
  totals.read_ahead_hits = stats.read_ahead_hits;
  totals.overdrafts = stats.overdrafts;

  static_assert(StallHistogram::kBuckets <= watch::kMostBuckets);
  totals.bucket_count = StallHistogram::kBuckets;
  for (size_t bucket = 0; bucket < StallHistogram::kBuckets; ++bucket) {
    const bool last = bucket + 1 == StallHistogram::kBuckets;
    totals.buckets[bucket] = {last ? UINT64_MAX : StallHistogram::start_of(bucket + 1),
                              stats.stall_histogram.counts[bucket]};
  }
}

/// The kernel's numbers for the pager's nodes, in their order; none where it hides them.
std::vector<uint64_t> usable_nodes() {
  std::vector<uint64_t> ids;
  for (const sys::NumaNode& node : sys::numa_nodes()) {
    if (node.usable) ids.push_back(node.id);
  }
  return ids;
}

/// Whether the process has done nothing. Its budget follows the machine, so that does not count.
bool stands_still(const watch::Figures& before, const watch::Figures& after) {
  watch::Totals totals = after.totals;
  totals.budget_bytes = before.totals.budget_bytes;
  const auto same = [](const auto& a, const auto& b) { return std::memcmp(&a, &b, sizeof a) == 0; };
  return same(totals, before.totals) && std::ranges::equal(before.areas, after.areas, same);
}

/// For its thread alone, which changes it only inside a NoFork, so that a child can destroy it.
class Publisher {
 public:
  explicit Publisher(sys::SharedBlock block) : block_(std::move(block)) {}

  [[noreturn]] void run() {
    for (nanoseconds pause = 0s;;) {
      std::this_thread::sleep_for(pause);
      const NoFork no_fork;
      if (!MustFinish::unless_out_of_memory([&] { pause = update(pause); })) pause = kIdlePause;
    }
  }

 private:
  /// Returns the pause before the next one.
  nanoseconds update(nanoseconds last_pause) {
    survey_for(last_pause / kOnePartIn);

    const nanoseconds start = sys::thread_time();
    watch::Figures figures = gather();
    const bool idle = stands_still(last_, figures);
    last_ = figures;
    if (!idle) survey_.outdate();
    watch::Totals& totals = figures.totals;
    if (!idle && steady_clock::now() >= next_probe_) probe_machine(totals.used_bytes);

    const nanoseconds pause =
        std::max(idle && survey_.is_current() ? kIdlePause : kBusyPause, kOnePartIn * usual_cost_);
    totals.pid = ::getpid();
    totals.time_nanoseconds = nanoseconds(gathered_at_.time_since_epoch()).count();
    totals.next_update_in_nanoseconds = pause.count();
    totals.reachable_budget_bytes = reachable_budget_;
    watch::write_block(block_.bytes(), figures);
    // Smoothed, so that one slow turn does not freeze the screen for seconds.
    usual_cost_ += (sys::thread_time() - start - usual_cost_) / 8;
    return pause;
  }

  // A step that takes too long is paid for by later turns, and little can be saved up.
  void survey_for(nanoseconds earned) {
    survey_credit_ = std::min(survey_credit_ + earned, std::max(earned, kIdlePause / kOnePartIn));
    const nanoseconds end = sys::thread_time() + survey_credit_;
    while (survey_credit_ > 0s && !survey_.is_current()) {
      survey_.step();
      survey_credit_ = end - sys::thread_time();
    }
  }

  watch::Figures gather() {
    watch::Figures figures = gather_areas(survey_);
    if (const Pager* pager = watched_pager) {
      watch::Totals& totals = figures.totals;
      const PagerStats stats = pager->stats();
      if (const auto listener = the_listener.load()) listener(stats);
      copy_stats(stats, totals);
      totals.core_count = cores_;
      totals.node_count = std::max<size_t>(nodes_.size(), 1);
      watch::set_placements(totals, nodes_, stats.pool.node_bytes);
    }
    gathered_at_ = steady_clock::now();
    return figures;
  }

  void probe_machine(uint64_t used_bytes) {
    const Result<MemoryFacts> facts = probe_.read();
    reachable_budget_ = facts.ok() ? default_budget(*facts, used_bytes) : 0;
    next_probe_ = steady_clock::now() + 2s;
  }

  const sys::SharedBlock block_;
  const MemoryProbe probe_;
  const unsigned cores_ = usable_cores();
  const std::vector<uint64_t> nodes_ = usable_nodes();
  MapSurvey survey_;
  nanoseconds survey_credit_{};
  nanoseconds usual_cost_{};
  /// As gather() gave them.
  watch::Figures last_;
  steady_clock::time_point gathered_at_;
  uint64_t reachable_budget_ = 0;
  steady_clock::time_point next_probe_;
};

constinit std::mutex start_mutex;
// Guarded by start_mutex. The publisher is never stopped, since memx is used during exit.
constinit bool tried = false;
constinit Publisher* publisher = nullptr;

void forget_in_child() {
  delete std::exchange(publisher, nullptr);
  tried = false;
  watched_pager = nullptr;
}

const int fork_hook_error = pthread_atfork(nullptr, nullptr, forget_in_child);

Status start() try {
  if (fork_hook_error != 0) return system_failure(fork_hook_error, "register a fork hook");
  MEMX_ASSIGN(sys::SharedBlock block,
              sys::SharedBlock::create(watch::kBlockName, watch::kBlockSize));
  auto made = std::make_unique<Publisher>(std::move(block));
  MEMX_ASSIGN(std::thread thread,
              sys::start_thread("memx-publisher", [own = made.get()] { own->run(); }));
  thread.detach();
  publisher = made.release();
  return {};
} catch (const std::bad_alloc&) {
  return fail(ENOMEM, "out of memory");
}

}  // namespace

void start_publisher() {
  const std::lock_guard lock(start_mutex);
  if (std::exchange(tried, true)) return;
  if (const Status status = start(); !status.ok()) {
    log(LogLevel::kInfo, status.in("memx-top will not show this process").message());
  }
}

void share_figures_with(void (*listener)(const PagerStats&)) { the_listener = listener; }

void start_publisher(Pager& pager) {
  watched_pager = &pager;
  start_publisher();
}

}  // namespace memx
