#include "uffd/transfer/load.h"

#include "core/log.h"
#include "core/pool/batch.h"
#include "uffd/transfer/workbench.h"

namespace memx {

/// Has the claim on its frame, and so keeps the region open. Used by one thread at a time.
class Loader::Load : public std::enable_shared_from_this<Load> {
 public:
  Load(Loader& loader, Frame& frame, LoadOrder order)
      : loader_(loader), frame_(frame), order_(std::move(order)) {}

  void begin(Plan plan) MEMX_LOCKED {
    loader_.table_.claim(frame_);
    if (order_.waiter) loader_.table_.stall(frame_, order_.waiter->since);
    last_try_ = order_.waiter && frame_.suspect().has(order_.waiter->page);
    frame_.begin_load(loader_.numa_.home_of(frame_.index, order_.node), order_.ahead);
    node_ = frame_.node();
    lasting_ = frame_.region.kind().stays(frame_);
    if (frame_.pooled()) to_cache_ = (order_.pages & frame_.in_file()) - frame_.stored();
    if (to_cache_.any()) hints_ = frame_.region.hints(frame_.index);

    if (plan.need.frame_on) slot_ = take_slot();
    // The pool takes its memory unasked, so later loads must know of it now.
    charge(order_.pages.bytes() + to_cache_.bytes());
    read_.emplace(loader_.means_, std::move(plan.sources), plan.need.buffer_size);
    parks_ = order_.park && slot_ != nullptr;
    if (parks_) frame_.plan_to_park();
    lends_ = order_.pages.full() && to_cache_.none() && loader_.lender_.admit(frame_);

    if (!frame_.region.writable()) return;
    const bool keep_all = parks_ || !lasting_;
    to_stamp_ = order_.pages &
                (keep_all ? frame_.has_copy() : frame_.in_file() | read_->sources().spilled());
    if (to_stamp_.any()) stamps_ = &frame_.open_stamps();
  }

  void start() MEMX_UNLOCKED {
    if (Lender::Hold chunk = lends_ ? loader_.lender_.find(frame_) : nullptr) {
      if (end_with_loan(std::move(chunk))) return;
    }
    if (read_->sources().on_disk().none()) {
      return order_.run_here ? finish() : post([self = shared_from_this()] { self->finish(); });
    }
    const MutableBytes slot(slot_, slot_ != nullptr ? kFrameSize : 0);
    read_->start({order_.node, slot, order_.ahead, order_.pages.full()},
                 [self = shared_from_this()] {
                   self->arrived_at_ = self->loader_.clock_.now();
                   self->post([self] { self->finish(); });
                 });
  }

 private:
  void post(WorkerPool::Task task) {
    const bool urgent = order_.waiter && order_.pages.count() < kPagesPerFrame;
    loader_.means_.workers.post(
        order_.node, urgent ? WorkerPool::Priority::kUrgent : WorkerPool::Priority::kBackground,
        std::move(task));
  }

  void charge(uint64_t bytes) { loader_.budget_.recharge(Budget::Use::kResident, charged_, bytes); }
  std::byte* take_slot() { return loader_.slots_.take(FrameSlots::State::kSpare, node_); }
  void give_slot(std::byte* slot) { loader_.slots_.give(slot, FrameSlots::State::kSpare, node_); }

  Status decode_page(size_t page, PageOut out, Decoder::Stores stores) {
    Workbench& bench = Workbench::of_this_thread();
    EncodedPage encoded{Codec::kRaw, out};
    if (!in_place_) {
      MEMX_ASSIGN(encoded, read_->page(page, bench.scratch));
    }
    // A stamp reads the page back, which is quick only from the cache.
    if (to_stamp_.has(page)) stores = Decoder::Stores::kCached;
    if (!in_place_) MEMX_TRY(bench.decoder.decode(encoded, out, stores).in(frame_.region.name()));
    if (to_stamp_.has(page)) (*stamps_)[page] = loader_.stamper_.stamp(out);

    if (!to_cache_.has(page)) return {};
    if (encoded.codec == Codec::kRaw) encoded = bench.encoder.encode(encoded.bytes, hints_[page]);
    if (copies_->add(encoded)) cached_ |= PageMask::only(page);
    return {};
  }

  /// Decodes a run to `out`.
  void decode(PageMask run, std::byte* out, Decoder::Stores stores) {
    for (const size_t page : run) {
      const Status status =
          decode_page(page, PageOut(out + (page - run.first()) * kPageSize, kPageSize), stores);
      if (status.ok()) continue;
      failed_ |= PageMask::only(page);
      if (failure_.ok() || (order_.waiter && order_.waiter->page == page)) failure_ = status;
    }
  }

  /// Copies the good pages of a run that has been decoded to `from`.
  void copy_in(PageMask run, const std::byte* from) {
    std::byte* start = frame_.address + run.first() * kPageSize;
    (run - failed_).for_each_run(frame_.address, [&](MutableBytes pages) {
      loader_.backend_.copy(pages.data(), {from + (pages.data() - start), pages.size()},
                            !frame_.region.writable());
    });
  }

  void decode_all() {
    if (slot_ == nullptr) {
      auto& staging = Workbench::of_this_thread().staging;
      for (PageMask rest = order_.pages; rest.any();) {
        const PageMask run = rest.first_run(staging.size() / kPageSize);
        decode(run, staging.data(), Decoder::Stores::kCached);
        copy_in(run, staging.data());
        rest -= run;
      }
      return;
    }
    const Time start = loader_.clock_.now();
    decode(order_.pages, slot_, Decoder::Stores::kStreaming);
    Decoder::finish_streaming();
    if (frame_.region.image() != nullptr && !in_place_) {
      loader_.decode_meter_.add(kFrameSize, loader_.clock_.now() - start);
    }
    if (failed_.none()) return;
    copy_in(order_.pages, slot_);
    give_slot(std::exchange(slot_, nullptr));
  }

  /// Whether the read has left each page as it is to be mapped, as that of a mapped file does.
  bool has_arrived_in_place() {
    // A few are copied all the same: that tells what decoding from a pool would cost.
    constexpr uint32_t kOneIsTimedIn = 16;
    const bool is_timed = frame_.index % kOneIsTimedIn == 0 || loader_.decode_meter_.rate() <= 0;
    if (!read_->sources().reads_into_slot() || is_timed) return false;
    for (const size_t page : order_.pages) {
      const Result<EncodedPage> read = read_->page(page, Workbench::of_this_thread().scratch);
      if (!read.ok() || read->codec != Codec::kRaw || read->bytes.size() != kPageSize ||
          read->bytes.data() != slot_ + page * kPageSize) {
        return false;
      }
    }
    return true;
  }

  void finish() MEMX_UNLOCKED {
    // Each page that was read then fails with the cause.
    (void)read_->check();
    if (lends_ && slot_ == nullptr) slot_ = take_slot();
    std::byte* read_slot = nullptr;
    in_place_ = has_arrived_in_place();
    if (read_->sources().reads_into_slot() && !in_place_) {
      read_slot = std::exchange(slot_, take_slot());
    }
    charge(order_.pages.bytes() + (read_slot != nullptr ? kFrameSize : 0));
    if (to_cache_.any())
      copies_.emplace(loader_.pool_, Pool::Kind::kCache, node_, to_cache_.count());
    const size_t drawn = read_slot != nullptr ? 1 : 0;
    loader_.slots_.drawn_from_reserve += drawn;
    decode_all();
    loader_.slots_.drawn_from_reserve -= drawn;
    if (copies_) blobs_ = copies_->finish();
    charge(order_.pages.bytes());
    if (read_slot != nullptr) give_slot(read_slot);
    read_.reset();
    if (last_try_ && failed_.has(order_.waiter->page)) refuse_waiter();
    if (cached_.full() && frame_.region.shared) {
      loader_.sharer_.exchange(frame_, Commons::Form::kDense, cached_, blobs_, node_);
    }
    if (lends_ && slot_ != nullptr) {
      Lender::Hold chunk = loader_.lender_.offer(frame_, slot_, node_);
      if (chunk && end_with_loan(std::move(chunk))) return;
    }

    if (parks_ && slot_ != nullptr) {
      Lock lock(loader_.table_.mutex());
      if (frame_.to_park()) return commit(lock, true);
    }
    const bool huge =
        slot_ != nullptr && loader_.moves_.map_slot(frame_, std::exchange(slot_, nullptr),
                                                    {node_, true, false, lasting_});
    Lock lock(loader_.table_.mutex());
    commit(lock, huge);
  }

  /// False, with nothing changed, if the chunk cannot be mapped.
  bool end_with_loan(Lender::Hold chunk) MEMX_UNLOCKED {
    Lock lock(loader_.table_.mutex());
    const bool parked = frame_.to_park();
    {
      const Unlocked unlocked(lock);
      if (!parked && !loader_.lender_.map(frame_, *chunk)) return false;
      read_.reset();
      if (slot_ != nullptr) {
        loader_.slots_.make_room_for_page();
        give_slot(std::exchange(slot_, nullptr));
      }
    }
    loan_ = std::move(chunk);
    loan_waits_ = parked;
    commit(lock, false);
    return true;
  }

  void refuse_waiter() {
    const LoadOrder::Waiter& waiter = *order_.waiter;
    const MutableBytes page = frame_.bytes().subspan(waiter.page * kPageSize, kPageSize);
    log(LogLevel::kError, fmt::format("SIGBUS for the page at {}, which cannot be restored: {}",
                                      static_cast<void*>(page.data()), failure_.message()));
    if (loader_.backend_.poison(page, waiter.thread)) poisoned_ = PageMask::only(waiter.page);
  }

  void commit(Lock& lock, bool huge) MEMX_LOCKED {
    Accounts& accounts = loader_.accounts_;
    const PageMask loaded = order_.pages - failed_;
    const PageMask restored = loaded & frame_.stored();
    charge(0);
    frame_.end_load({.loaded = loaded,
                     .failed = failed_,
                     .stamped = loaded & to_stamp_,
                     .poisoned = poisoned_,
                     .parked_in = slot_,
                     .huge = huge,
                     .time = loader_.clock_.now()});
    if (loan_) frame_.begin_loan(std::move(loan_), loan_waits_);
    accounts.attach_blobs(frame_, cached_, blobs_);
    if (!frame_.pooled()) accounts.drop_blobs(frame_, cached_);
    if (frame_.region.writable()) accounts.drop_blobs(frame_, loaded - to_stamp_);
    frame_.region.kind().loaded(frame_, order_.waiter || order_.in_stream ? restored : PageMask());
    accounts.freshen(frame_);
    if (order_.done) order_.done(failure_);
    loader_.table_.release(lock, frame_, arrived_at_);
  }

  Loader& loader_;
  Frame& frame_;
  const LoadOrder order_;
  std::optional<PageRead> read_;
  Node node_{};
  /// For a whole frame: where it is decoded.
  std::byte* slot_ = nullptr;
  bool in_place_ = false;
  bool parks_ = false;
  bool lasting_ = false;
  bool lends_ = false;
  Lender::Hold loan_;
  bool loan_waits_ = false;
  /// The waiter's page has failed before. After a first failure the thread just faults again.
  bool last_try_ = false;
  uint64_t charged_ = 0;
  Time arrived_at_;

  PageMask to_stamp_;
  PerPage<uint64_t>* stamps_ = nullptr;
  PageMask to_cache_;
  PerPage<Hint> hints_;
  std::optional<Pool::Batch> copies_;
  PageMask cached_;
  std::vector<Pool::Stored> blobs_;
  PageMask failed_;
  PageMask poisoned_;
  Status failure_;
};

Need Loader::least_need(const Frame& frame, const LoadOrder& order) const {
  Need need{.resident_bytes = order.pages.bytes()};
  // What will be copied in any case is best copied from the cache, a few pages at a time, unless
  // each copy may become a mapping.
  if (order.pages.full() && (order.park || backend_.moves() || backend_.runs_are_mappings())) {
    need.frame_on = numa_.home_of(frame.index, order.node);
  }
  return need;
}

Loader::Plan Loader::plan(const Frame& frame, const LoadOrder& order) const {
  MEMX_CHECK(order.pages.any() && (order.pages & (frame.present() | frame.poisoned())).none());
  Plan plan{PageSources(pool_, frame, order.pages), least_need(frame, order)};
  if (plan.need.frame_on) {
    // A whole frame is read into its slot and decoded into another from the reserve, so a read in
    // flight costs one frame and not two. A model's file may need a page or two more, which are
    // taken when that is known.
    plan.need.buffer_size = plan.sources.spill_overflow_size();
  } else {
    plan.need.buffer_size = plan.sources.usual_buffer_size();
  }
  return plan;
}

void Loader::start(Lock& lock, Frame& frame, const LoadOrder& order, Plan plan) {
  const auto load = std::make_shared<Load>(*this, frame, order);
  accounts_.count_load(frame);
  load->begin(std::move(plan));
  const Unlocked unlocked(lock);
  load->start();
}

}  // namespace memx
