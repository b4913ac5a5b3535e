// A VBAR that is bound to tensors in host memory. docs/gpu-models.md explains how it works.
#pragma once

#include <mutex>

#include "gpu/feed/errand.h"
#include "gpu/feed/temporaries.h"
#include "gpu/feed/uploader.h"
#include "gpu/vbar.h"

namespace memx::gpu {

struct FeedOptions {
  /// A page size of 0 suits the pages to the VRAM budget.
  VbarOptions vbar = {};
  /// The host's whole budget, of which the staging buffers take a tenth at most.
  uint64_t host_budget_bytes = 0;
  /// The limit of the pinned pool.
  uint64_t pool_bytes = 0;
  bool use_kernel = true;
};

struct FeedStats {
  bool has_kernel;
  uint64_t tensor_bytes, resident_bytes, temporary_bytes, pool_bytes;
  Uploader::Counters moved;
  uint64_t prefetched_bytes;
};

/// Consecutive tensors.
struct TensorRun {
  size_t first = 0;
  size_t count = 0;

  size_t end() const { return first + count; }
  bool contains(size_t tensor) const { return first <= tensor && tensor < end(); }
  friend bool operator==(TensorRun, TensorRun) = default;
};

/// Thread-safe, up to destruction, which waits for the work on its memory.
class Feed {
 public:
  enum class Depth { kPool, kDisk };

  /// Reads no tensor. `sources` are in the order in which they are likely to be used.
  static Result<std::unique_ptr<Feed>> create(std::shared_ptr<Device> device,
                                              std::vector<HostTensor> sources, FeedOptions options);
  Feed(const Feed&) = delete;
  ~Feed();

  Vbar& vbar() const { return *vbar_; }

  /// Gives each tensor's address, good for work that is queued on `stream` before release(). A
  /// failure acquires nothing. EBUSY: the stream is capturing and a tensor is offloaded.
  Status acquire(TensorRun run, cu::Stream stream, cu::Address* addresses) {
    return acquire_lease({run, stream}, addresses);
  }
  /// The same, but of an offloaded tensor that has slices only these are sent.
  Status acquire_slices(TensorRun run, Slices slices, cu::Stream stream, cu::Address* addresses);
  /// The same, but EAGAIN if a tensor is offloaded.
  Status acquire_resident(TensorRun run, cu::Stream stream, cu::Address* addresses) {
    return acquire_lease({.run = run, .stream = stream, .only_resident = true}, addresses);
  }
  /// Undoes an acquire() that had these arguments, and prefetches. What a graph may have captured
  /// stays pinned. After a failure the run is still acquired, and is good for nothing but
  /// release().
  Status release(TensorRun run, cu::Stream stream);
  /// Waits for the device, and unpins what graphs have captured. They must not run again.
  Status release_captured();

  /// Frees all device memory; kDisk also the pool, so that the sources are read afresh. EBUSY while
  /// anything is acquired.
  Status sleep(Depth depth);
  /// Takes the highest priority, and restores what sleep() took as far as there is room. ENOMEM if
  /// that does not cover what graphs have captured.
  Status wake();

  FeedStats stats();

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Tensor {
    uint64_t offset = 0;
    /// Of its pages when it was last sent to the VBAR; empty once that copy is known to be gone.
    Signature signature;
    /// Of that copy; null once it is known to have been reached.
    Fence arrival;
    /// The tensor that followed it last time.
    size_t successor = 0;
    /// Prefetched, and not yet acquired.
    bool ahead = false;
    bool slept = false;
  };

  /// Part of the VBAR that one fault has pinned.
  struct Pin {
    uint64_t offset;
    uint64_t size;
  };

  /// What one acquire() has taken.
  struct Lease {
    TensorRun run;
    cu::Stream stream;
    bool captured = false;
    bool only_resident = false;
    /// Nothing means all.
    std::optional<Slices> slices = {};
    /// The prefetching thread's, which lets go of the mutex while it sends.
    Lock* yields = nullptr;
    std::vector<Pin> pins = {};
    std::vector<Temporaries::Temporary*> temporaries = {};
  };

  /// Gives back what a lease has taken, unless that has been moved out. The caller's stream has not
  /// used any of it.
  struct Undo {
    Feed& feed;
    Lease& lease;
    ~Undo();
  };

  Feed(std::shared_ptr<Device> device, std::vector<HostTensor> sources);
  Status lay_out(VbarOptions options);

  /// Runs `body` with the mutex held and the context entered.
  template <class Body>
  Status locked(Body body) {
    MEMX_TRY(check_not_forked());
    Lock lock(mutex_);
    MEMX_TRY(uploader_->check());
    MEMX_ASSIGN(const auto entered, device_->context().enter());
    return body(lock);
  }
  Status check_bound(TensorRun run) const;
  Status acquire_lease(const Lease& wanted, cu::Address* addresses);

  // All that follow need the mutex.

  /// Fills the lease and the addresses. False if the temporaries have no room.
  Result<bool> take(Lease& lease, cu::Address* addresses);
  /// Pins tensors that are neighbours in the VBAR, and sends those that it has lost. False if they
  /// are offloaded.
  Result<bool> make_resident(TensorRun run, Lease& lease);
  /// Holds a tensor's temporary, and sends the tensor if it is not there. Null if there is no room.
  Result<Temporaries::Temporary*> make_temporary(size_t tensor, Lease& lease);
  Result<Fence> send(size_t tensor, const Slices& slices, cu::Address to, Uploader::Reuse reuse,
                     Lease& lease);
  /// Keeps the lease's stream from running ahead of its tensors.
  Status await(const Lease& lease);
  Status unpin(std::vector<Pin>& pins, cu::Stream stream);
  uint64_t bytes_of(TensorRun run) const;
  bool has_slices(TensorRun run) const;
  /// The longest start of `run` whose tensors are neighbours in the VBAR.
  TensorRun neighbours(TensorRun run) const;

  void learn_order(TensorRun run);
  /// Queues what comes next as far as the pool has it, and leaves the rest to the thread.
  void prefetch();
  /// Goes through the tensors that come next. Returns whether it stopped at one that needs packing,
  /// which it has sent if `yields` is given.
  Result<bool> prefetch_until_packing(Lock* yields);
  /// Frees the temporaries once the pressure that called for them has gone.
  Status review_temporaries();
  Status unpin_captured();

  const std::shared_ptr<Device> device_;
  const std::vector<HostTensor> sources_;
  std::unique_ptr<Vbar> vbar_;

  /// Guards everything below. It is held while sources are read, so never take it in the pager.
  std::mutex mutex_;
  std::vector<Tensor> tensors_;
  Temporaries temporaries_;
  std::unique_ptr<Uploader> uploader_;
  std::vector<Lease> leases_;
  /// Released by the caller but not by its graphs. They have no pins while the feed sleeps.
  std::vector<Lease> captured_;
  std::optional<size_t> last_acquired_;
  uint64_t largest_run_bytes_ = 0;
  uint64_t prefetched_bytes_ = 0;
  /// Sends what has to be packed first.
  Errand prefetcher_{"memx-prefetch"};
  /// The tensor that it is sending without the mutex. Its place is pinned or held meanwhile.
  std::optional<size_t> in_flight_;
  std::condition_variable landed_;
  struct {
    /// Between reviews. It doubles whenever one frees the temporaries, as the pressure may return.
    uint64_t passes = 1;
    /// Since the last one.
    uint64_t acquired_bytes = 0;
    bool temporaries_used = false;
  } review_;
};

}  // namespace memx::gpu
