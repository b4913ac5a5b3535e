// The process's part in the commons of its models, and the pool's copies that lie there.
#pragma once

#include <list>

#include "uffd/memory/governor.h"
#include "uffd/memory/shared_model.h"
#include "uffd/table/region.h"

namespace memx {

/// Where sharing fails, pages stay private. Thread-safe.
class Sharer {
 public:
  /// Processes share only within one `cgroup`, since memory stays charged to that of its writer.
  Sharer(bool enabled, uint64_t cgroup, Budget& budget, Governor& governor, Pool& pool,
         const Numa& numa);

  /// Null for a model that is not to be shared, or cannot be. The image outlives the result's use.
  std::shared_ptr<SharedModel> join(const Image& image) MEMX_UNLOCKED;
  /// Once its region has no pages.
  void leave(const std::shared_ptr<SharedModel>& model) MEMX_UNLOCKED;

  // For a frame's claimant. The pages are unchanged, and the blobs are in their order.

  /// The runs of `pages` that are shared each as a whole. Experts come and go one by one.
  static std::vector<PageMask> runs_of(const Frame& frame, PageMask pages) MEMX_LOCKED;
  /// Blobs for a run that another process has. None if none does.
  std::vector<Pool::Stored> adopt(const Frame& frame, Commons::Form form, PageMask run)
      MEMX_UNLOCKED;
  /// Replaces the private blobs of a run by shared ones.
  void exchange(const Frame& frame, Commons::Form form, PageMask run, std::span<Pool::Stored> blobs,
                Node node) MEMX_UNLOCKED;

  /// The pool lets go of chunks under its lock, so they stay charged, as buffers, until this.
  uint64_t return_chunks();
  bool has_chunks_to_return() const { return to_return_ > 0; }
  /// That, and the room for the next chunk. Both return the bytes freed.
  uint64_t trim();
  /// Frees what dead processes have left.
  void tidy() MEMX_UNLOCKED;

  Commons::Usage usage() const MEMX_UNLOCKED;
  /// For the fork hooks, while the pager is at rest.
  void for_each_commons(void (Commons::*hook)()) const;

 private:
  struct Borrowed final : Loan {
    Borrowed(Sharer& its_sharer, std::shared_ptr<SharedModel> its_model,
             std::unique_ptr<const Commons::Hold> its_hold)
        : sharer(its_sharer), model(std::move(its_model)), hold(std::move(its_hold)) {}
    /// With its label and a page table.
    uint64_t cost() const override { return hold->size() + 2 * kDiskBlock; }
    void end() override;

    Sharer& sharer;
    const std::shared_ptr<SharedModel> model;
    const std::unique_ptr<const Commons::Hold> hold;
    std::list<Borrowed>::iterator position;
  };

  std::shared_ptr<SharedModel> open_commons(const Image& image) MEMX_UNLOCKED;
  std::vector<Pool::Stored> enter(const std::shared_ptr<SharedModel>& model,
                                  SharedModel::Chunk chunk);
  /// Only one model at a time has room for its next chunk, however many shards are open.
  uint64_t move_tail_to(const std::shared_ptr<SharedModel>& model);
  std::vector<std::shared_ptr<SharedModel>> models() const;

  const bool enabled_;
  const uint64_t cgroup_;
  Budget& budget_;
  Governor& governor_;
  Pool& pool_;
  const Numa& numa_;
  std::atomic<int64_t> runs_left_;
  std::atomic<size_t> to_return_ = 0;

  /// Held while chunks are returned, so that all have been when a call ends. Guards the two below.
  Mutex return_mutex_;
  std::shared_ptr<SharedModel> with_tail_ MEMX_GUARDED_BY(return_mutex_);
  uint64_t charged_tail_ MEMX_GUARDED_BY(return_mutex_) = 0;

  /// Taken under the pool's lock.
  mutable Mutex mutex_;
  std::vector<std::shared_ptr<SharedModel>> models_ MEMX_GUARDED_BY(mutex_);
  std::list<Borrowed> in_pool_ MEMX_GUARDED_BY(mutex_);
  std::list<Borrowed> ended_ MEMX_GUARDED_BY(mutex_);
};

}  // namespace memx
