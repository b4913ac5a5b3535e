#include "core/io/uring_engine.h"

#include <liburing.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "core/io/request.h"
#include "core/log.h"
#include "core/mutex.h"
#include "core/sys/doorbell.h"
#include "core/sys/poller.h"
#include "core/sys/thread.h"

namespace memx {
namespace {

// What one call hands to the kernel. Only the room for completions limits what is under way.
constexpr unsigned kRingEntries = 64;
// The first is 2 GiB of frames, and far more than any disks need. The second makes a ring of 8 KiB,
// for kernels that charge it to an RLIMIT_MEMLOCK that is nearly used up.
constexpr std::array<unsigned, 2> kCompletionRoom = {1024, 2 * kRingEntries};
// Any other tag is the slot of a transfer.
constexpr unsigned kDoorbellTag = UINT32_MAX;
// An entry's length has 32 bits.
constexpr size_t kLongestAttempt = kGiB;
constexpr std::chrono::milliseconds kRetryPause{1};
constexpr unsigned kMostRetries = 100;

/// liburing keeps the ring's number, and from version 2.2 a second copy of it.
void set_number(auto& ring, int fd) {
  ring.ring_fd = fd;
  if constexpr (requires { ring.enter_ring_fd; }) ring.enter_ring_fd = fd;
}

// Only the engine's thread submits: the kernel cancels a thread's requests when it exits, and
// interrupts it to complete them.
class UringEngine final : public IoEngine {
 public:
  UringEngine(sys::Doorbell doorbell, sys::Poller poller)
      : doorbell_(std::move(doorbell)), poller_(std::move(poller)) {
    unsent_.reserve(kRingEntries);
  }

  ~UringEngine() override {
    if (thread_.joinable()) {
      {
        const MutexLock lock(mutex_);
        stopping_ = true;
      }
      wake();
      thread_.join();
    }
    if (!has_ring_) return;
    set_number(ring_, -1);
    io_uring_queue_exit(&ring_);
  }

  Status start() {
    descriptor_ = sys::Descriptor::from([this] {
      for (const unsigned room : kCompletionRoom) {
        io_uring_params wishes{};
        wishes.flags = IORING_SETUP_CQSIZE;
        wishes.cq_entries = room;
        errno = -io_uring_queue_init_params(kRingEntries, &ring_, &wishes);
        if (errno != ENOMEM) break;
      }
      has_ring_ = errno == 0;
      return has_ring_ ? ring_.ring_fd : -1;
    });
    if (!descriptor_.valid()) return system_failure(errno, "cannot set up a ring");
    // One completion is the doorbell's, so they cannot overflow.
    slots_.resize(*ring_.cq.kring_entries - 1);
    for (unsigned slot = 0; slot < slots_.size(); ++slot) free_slots_.push_back(slot);
    MEMX_TRY(poller_.watch(descriptor_));
    io_uring_ring_dontfork(&ring_);
    MEMX_TRY(probe());
    MEMX_ASSIGN(thread_, sys::start_thread("memx-uring", [this] { serve(); }));
    return {};
  }

  Kind kind() const override { return Kind::kUring; }

  void submit(Direction direction, std::vector<Transfer> transfers, Completion done) override {
    bool sleeps = false;
    {
      const MutexLock lock(mutex_);
      RequestPart::enqueue(direction, transfers, std::move(done), queue_);
      sleeps = std::exchange(wants_doorbell_, false);
    }
    if (sleeps) wake();
  }

  void abandon() override {
    descriptor_ = {};
    std::destroy_at(&poller_);
    std::destroy_at(&doorbell_);
  }

 private:
  void wake() const { abandoned_ ? poller_.ring() : doorbell_.ring(); }

  // Sandboxes and kernels before 5.6 hand out rings that cannot read.
  Status probe() {
    const sys::NumberPin pin;
    set_number(ring_, descriptor_.get());
    doorbell_.ring();
    io_uring_prep_read(io_uring_get_sqe(&ring_), doorbell_.descriptor().get(), rings_.data(),
                       sizeof rings_, 0);
    int answer = io_uring_submit(&ring_);
    io_uring_cqe* completion = nullptr;
    if (answer == 1) {
      do {
        answer = io_uring_wait_cqe(&ring_, &completion);
      } while (answer == -EINTR);
    }
    if (completion != nullptr) {
      answer = completion->res;
      io_uring_cqe_seen(&ring_, completion);
    }
    if (answer == sizeof rings_) return {};
    return system_failure(answer < 0 ? -answer : EIO, "cannot read through a ring");
  }

  void serve() {
    while (fill_ring()) {
      if (const Status sent = send_and_wait(); !sent.ok()) {
        log(LogLevel::kWarning, fmt::format("{}; going on with pread", sent.message()));
        abandon_ring();
        return serve_blocking();
      }
      reap();
    }
  }

  /// False once the engine is stopping and nothing is left to wait for.
  bool fill_ring() {
    bool listens = false;
    {
      const MutexLock lock(mutex_);
      for (; !queue_.empty() && !free_slots_.empty(); queue_.pop_front()) {
        ready_.push_back(free_slots_.back());
        free_slots_.pop_back();
        slots_[ready_.back()] = std::move(queue_.front());
      }
      listens = !stopping_;
      // With every slot taken, new work has to wait for a completion anyway.
      wants_doorbell_ = !free_slots_.empty();
    }
    if (listens && !listening_) {
      add_entry(kDoorbellTag, IORING_OP_READ, &doorbell_.descriptor(), rings_, 0);
      listening_ = true;
    }
    // One entry is kept for the doorbell.
    for (; !ready_.empty() && unsent_.size() + 1 < kRingEntries; ready_.pop_front()) {
      prepare_transfer(ready_.front());
    }
    return in_flight();
  }

  bool in_flight() const { return listening_ || free_slots_.size() < slots_.size(); }

  void add_entry(unsigned tag, int operation, const sys::Descriptor* file, MutableBytes buffer,
                 uint64_t offset) {
    if (!pin_) pin_.emplace();
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    MEMX_CHECK(entry != nullptr);
    const auto length = static_cast<unsigned>(std::min(buffer.size(), kLongestAttempt));
    io_uring_prep_rw(operation, entry, file != nullptr ? int{file->get()} : -1, buffer.data(),
                     length, offset);
    entry->user_data = tag;
    unsent_.push_back(tag);
  }

  void prepare_transfer(unsigned slot) {
    const RequestPart& part = slots_[slot];
    if (part.rest().empty()) return add_entry(slot, IORING_OP_NOP, nullptr, {}, 0);
    const int operation = part.reads() ? IORING_OP_READ : IORING_OP_WRITE;
    add_entry(slot, operation, &part.file().descriptor(), part.rest(), part.offset());
  }

  /// A failure means that the ring is of no more use.
  Status send_and_wait() {
    // The kernel counts any wait inside the ring as iowait, even one for the doorbell alone.
    const bool is_idle = free_slots_.size() == slots_.size();
    if (!pin_) pin_.emplace();
    set_number(ring_, descriptor_.get());
    int error = -io_uring_submit_and_wait(&ring_, is_idle || !ready_.empty() ? 0 : 1);
    unsent_.erase(unsent_.begin(), unsent_.end() - io_uring_sq_ready(&ring_));
    if (unsent_.empty()) pin_.reset();
    if (error <= 0 && is_idle && !pin_ && io_uring_cq_ready(&ring_) == 0) poller_.wait();
    if (error <= 0) {
      retries_ = 0;
      return {};
    }
    const bool passing = error == EINTR || error == EAGAIN || error == EBUSY || error == ENOMEM;
    if (!passing || ++retries_ > kMostRetries) return system_failure(error, "io_uring failed");
    if (error != EINTR) std::this_thread::sleep_for(kRetryPause);
    return {};
  }

  void reap() {
    {
      // The queue is looked at next, so what completions submit needs no system call.
      const MutexLock lock(mutex_);
      wants_doorbell_ = false;
    }
    io_uring_cqe* completion = nullptr;
    while (io_uring_cq_ready(&ring_) > 0 && io_uring_peek_cqe(&ring_, &completion) == 0) {
      const auto tag = static_cast<unsigned>(completion->user_data);
      const int answer = completion->res;
      io_uring_cqe_seen(&ring_, completion);
      if (tag == kDoorbellTag) {
        listening_ = false;
      } else if (slots_[tag].advance(answer)) {
        free_slots_.push_back(tag);
      } else {
        ready_.push_back(tag);
      }
    }
  }

  // The kernel owns the buffers of entries that it has taken until they complete, which they do
  // without a call. The others it will never see.
  void abandon_ring() {
    abandoned_ = true;
    pin_.reset();
    doorbell_.ring();
    while (in_flight()) {
      unsent_.insert(unsent_.end(), ready_.begin(), ready_.end());
      ready_.clear();
      for (const unsigned tag : unsent_) {
        if (tag == kDoorbellTag) {
          listening_ = false;
        } else {
          slots_[tag].run_blocking();
          free_slots_.push_back(tag);
        }
      }
      unsent_.clear();
      std::this_thread::sleep_for(kRetryPause);
      reap();
    }
  }

  void serve_blocking() {
    const MutexLock lock(mutex_);
    while (true) {
      wants_doorbell_ = queue_.empty();
      if (queue_.empty()) {
        if (stopping_) return;
        const MutexUnlock unlock(mutex_);
        poller_.wait();
        continue;
      }
      RequestPart part = std::move(queue_.front());
      queue_.pop_front();
      const MutexUnlock unlock(mutex_);
      part.run_blocking();
    }
  }

  const sys::Doorbell doorbell_;
  /// Where the thread sleeps while no transfer is in the ring.
  const sys::Poller poller_;
  sys::Descriptor descriptor_;
  std::atomic<bool> abandoned_ = false;
  std::thread thread_;

  Mutex mutex_;
  std::deque<RequestPart> queue_ MEMX_GUARDED_BY(mutex_);
  bool wants_doorbell_ MEMX_GUARDED_BY(mutex_) = false;
  bool stopping_ MEMX_GUARDED_BY(mutex_) = false;

  // The rest belongs to the engine's thread while that runs.
  io_uring ring_{};
  bool has_ring_ = false;
  std::vector<RequestPart> slots_;
  std::vector<unsigned> free_slots_;
  /// Slots whose transfers have no entry yet.
  std::deque<unsigned> ready_;
  /// Tags of the entries that the kernel has yet to take, oldest first.
  std::vector<unsigned> unsent_;
  unsigned retries_ = 0;
  /// For the numbers in those entries.
  std::optional<sys::NumberPin> pin_;
  /// Whether a read of the doorbell into rings_ is under way.
  bool listening_ = false;
  std::array<std::byte, sizeof(uint64_t)> rings_{};
};

}  // namespace

Result<std::unique_ptr<IoEngine>> create_uring_engine() {
  MEMX_ASSIGN(sys::Doorbell doorbell, sys::Doorbell::create());
  MEMX_ASSIGN(sys::Poller poller, sys::Poller::create());
  auto engine = std::make_unique<UringEngine>(std::move(doorbell), std::move(poller));
  MEMX_TRY(engine->start());
  return engine;
}

}  // namespace memx
