#include "uffd/transfer/packer.h"

#include "core/pool/batch.h"
#include "uffd/transfer/deliveries.h"
#include "uffd/transfer/workbench.h"

namespace memx {

/// Has the claim on its frame, and so keeps the region open. Used by one thread at a time.
class Packer::Job : public std::enable_shared_from_this<Job> {
 public:
  Job(Packer& packer, Frame& frame, PageMask pages, Node node) MEMX_LOCKED
      : packer_(packer),
        frame_(frame),
        node_(packer.numa_.home_of(frame.index, node)),
        dense_(frame.dense()),
        hints_(frame.region.hints(frame.index)),
        to_read_(pages),
        runs_(Sharer::runs_of(frame, pages)) {
    // The pool takes its memory unasked, so later loads must know of it now.
    charge(pages.bytes());
  }

  /// Takes the runs that other processes have. Returns whether anything is left to read.
  bool prepare(Lock& lock) MEMX_LOCKED {
    // First, or the buffer that there is room for might go to another.
    plan_read();
    const PageMask all = to_read_;
    for (const PageMask run : runs_) {
      std::vector<Pool::Stored> blobs;
      {
        const Unlocked unlocked(lock);
        blobs = packer_.sharer_.adopt(frame_, form(), run);
      }
      if (blobs.empty()) continue;
      to_read_ -= run;
      charge(charged_ - run.bytes());
      attach(run, blobs);
    }
    if (to_read_ != all) read_.reset();
    if (to_read_ != all && to_read_.any()) plan_read();
    return to_read_.any();
  }

  void commit(Lock& lock) MEMX_LOCKED {
    charge(0);
    --packer_.under_way_;
    packer_.dense_.pages += trial_.pages;
    packer_.dense_.bytes += trial_.bytes;
    if (trial_rate_ > 0) {
      double& rate = packer_.dense_rate_;
      rate += (trial_rate_ - rate) / (rate > 0 ? 16 : 1);
    }
    attach(stored_, blobs_);
    packer_.table_.release(lock, frame_);
  }

  void start(bool ahead) MEMX_UNLOCKED {
    read_->start({node_, {}, ahead, true}, [self = shared_from_this()] {
      self->packer_.means_.workers.post(self->node_, WorkerPool::Priority::kBackground,
                                        [self] { self->finish(); });
    });
  }

 private:
  void charge(uint64_t bytes) { packer_.budget_.recharge(Budget::Use::kResident, charged_, bytes); }

  void plan_read() MEMX_LOCKED {
    read_.emplace(packer_.means_, PageSources(packer_.pool_, frame_, to_read_),
                  Deliveries::kBufferSize);
  }

  Commons::Form form() const { return dense_ ? Commons::Form::kDense : Commons::Form::kPacked; }

  /// The result is good until this thread encodes again.
  Result<EncodedPage> recode(EncodedPage stored, size_t page, bool dense) {
    if (stored.codec == Codec::kZero || (stored.codec == Codec::kPacked && !dense)) return stored;
    Workbench& bench = Workbench::of_this_thread();
    const PageOut plain(bench.staging.data(), kPageSize);
    const bool is_plain = stored.codec == Codec::kRaw && stored.bytes.size() == kPageSize;
    if (!is_plain) MEMX_TRY(bench.decoder.decode(stored, plain));
    Hint hint = hints_[page];
    hint.packed = !dense;
    return bench.encoder.encode(is_plain ? stored.bytes : Bytes(plain), hint);
  }

  /// One page of each frame shows how small and how slow the dense form would be.
  Status try_dense(size_t page) {
    Workbench& bench = Workbench::of_this_thread();
    MEMX_ASSIGN(const EncodedPage stored, read_->page(page, bench.scratch));
    MEMX_ASSIGN(const EncodedPage dense, recode(stored, page, true));
    const Time start = packer_.clock_.now();
    MEMX_TRY(bench.decoder.decode(dense, PageOut(&bench.staging[kPageSize], kPageSize)));
    const std::chrono::duration<double> took = packer_.clock_.now() - start;
    trial_ = {1, dense.bytes.size()};
    // Zeros and pages that stay as they are say nothing of the decoder.
    const bool is_usual = dense.bytes.size() > kPageSize / 2 && dense.codec != Codec::kRaw;
    if (is_usual && took.count() > 0) trial_rate_ = kPageSize / took.count();
    return {};
  }

  Status store(size_t page, Pool::Batch& batch) {
    MEMX_ASSIGN(const EncodedPage stored, read_->page(page, Workbench::of_this_thread().scratch));
    MEMX_ASSIGN(const EncodedPage encoded, recode(stored, page, dense_));
    if (batch.add(encoded)) stored_ |= PageMask::only(page);
    return {};
  }

  // Whoever needs a page that has failed reads it again, and is told the cause.
  void finish() MEMX_UNLOCKED {
    if (const PageMask pages = read_->sources().on_disk(); read_->check().ok()) {
      (void)try_dense(pages.first());
      Pool::Batch batch(packer_.pool_, Pool::Kind::kCache, node_, pages.count());
      for (const size_t page : pages) (void)store(page, batch);
      blobs_ = batch.finish();
    }
    read_.reset();
    share();
    Lock lock(packer_.table_.mutex());
    commit(lock);
  }

  void share() MEMX_UNLOCKED {
    for (const PageMask run : runs_) {
      if ((run - stored_).any()) continue;
      // The chunk takes the place of what was set aside for the pool.
      charge(left_after(charged_, run.bytes()));
      const size_t first = (stored_ & PageMask::between(0, run.first())).count();
      packer_.sharer_.exchange(frame_, form(), run, std::span(blobs_).subspan(first, run.count()),
                               node_);
    }
  }

  void attach(PageMask pages, std::span<const Pool::Stored> blobs) MEMX_LOCKED {
    Tally& tally = dense_ ? packer_.dense_ : packer_.packed_;
    tally.pages += blobs.size();
    for (const Pool::Stored& blob : blobs) tally.bytes += blob.size;
    packer_.accounts_.attach_blobs(frame_, pages, blobs);
    if (!frame_.pooled()) packer_.accounts_.drop_blobs(frame_, pages);
  }

  Packer& packer_;
  Frame& frame_;
  const Node node_;
  const bool dense_;
  const PerPage<Hint> hints_;
  PageMask to_read_;
  const std::vector<PageMask> runs_;
  std::optional<PageRead> read_;
  uint64_t charged_ = 0;
  PageMask stored_;
  std::vector<Pool::Stored> blobs_;
  Tally trial_;
  double trial_rate_ = 0;
};

Need Packer::need() {
  return {
      .resident_bytes = kFrameSize, .buffer_size = Deliveries::kBufferSize, .want = Want::kReading};
}

void Packer::start(Lock& lock, Frame& frame, PageMask pages, Node node, bool ahead) {
  table_.claim(frame);
  ++under_way_;
  const auto job = std::make_shared<Job>(*this, frame, pages, node);
  if (!job->prepare(lock)) return job->commit(lock);
  const Unlocked unlocked(lock);
  job->start(ahead);
}

Forms Packer::forms() const {
  const auto size_of = [](Tally tally, uint64_t usual) {
    return tally.pages < 8 ? usual : tally.bytes * kPagesPerFrame / tally.pages;
  };
  // A disk's first reads are its slowest, and a wrong choice of form means packing all again.
  const bool is_settled = packed_.pages + dense_.pages >= 64 * kPagesPerFrame;
  const Forms usual;
  return {size_of(packed_, usual.packed_size), size_of(dense_, usual.dense_size),
          is_settled ? dense_rate_ : 0};
}

}  // namespace memx
