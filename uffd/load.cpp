#include "uffd/load.h"

#include "core/checksum.h"
#include "core/log.h"
#include "uffd/frame_moves.h"
#include "uffd/machinery.h"
#include "uffd/page_sources.h"

namespace memx {
namespace {

/// What will be copied in any case is best copied from the cache, a few pages at a time, unless
/// each copy may become a mapping.
bool uses_slot(const Machinery& machinery, const LoadOrder& order) {
  return order.pages.full() &&
         (order.park || machinery.backend->moves() || machinery.backend->mappings() != nullptr);
}

/// A whole frame is read into its slot and decoded into another from the reserve, so a read in
/// flight costs one frame and not two. A model's file may need a page or two more, which are taken
/// when that is known.
size_t buffer_size_for(const Machinery& machinery, const LoadOrder& order,
                       const PageSources& sources) {
  return uses_slot(machinery, order) ? sources.spill_overflow_size() : sources.usual_buffer_size();
}

Want want_of(const Frame& frame, PageMask pages) {
  if ((pages & frame.held).any() || (pages & frame.has_copy()).none()) return Want::kGrowth;
  return frame.region.writable() ? Want::kWritableCopy : Want::kReading;
}

/// Has the claim on its frame, and so keeps the region open. Used by one thread at a time.
class Load : public std::enable_shared_from_this<Load> {
 public:
  /// Needs the mutex, and room.
  Load(Machinery& machinery, Frame& frame, LoadOrder order, PageSources sources)
      : machinery_(machinery),
        frame_(frame),
        order_(std::move(order)),
        sources_(std::move(sources)) {
    machinery.claim(frame);
    if (order_.waiter) machinery.stalls.begin(frame, order_.waiter->since);
    last_try_ = order_.waiter && frame.suspect.has(order_.waiter->page);
    if (frame.present.none()) frame.node = order_.node;
    frame.ahead = order_.ahead;
    take_memory();
    frame.to_park = order_.park && slot_ != nullptr;
    parks_ = frame.to_park;

    machinery.residency.place(frame, order_.pages, order_.in_stream, Clock::now());
    if (order_.force_keep && frame.held.none()) machinery.residency.policy().keep(frame, true);
    lasting_ = !keeps_copies(frame);
    if (frame.pooled()) to_cache_ = (order_.pages & frame.in_file) - frame.stored;
    if (to_cache_.any()) {
      hints_ = frame.region.hints(frame.index);
      // The pool takes its memory unasked, so later loads must know of it now.
      machinery.budget.recharge(Budget::Use::kResident, charged_, charged_ + to_cache_.bytes());
    }
    if (frame.region.writable()) {
      const bool keep_all = parks_ || !lasting_;
      to_stamp_ =
          order_.pages & (keep_all ? frame.has_copy() : frame.in_file | sources_->spilled());
      if (to_stamp_.any() && !frame.stamps) frame.stamps = std::make_unique<PerPage<uint64_t>>();
    }
  }

  void start() {
    const bool at_once =
        sources_->on_disk().any() ? sources_->can_locate_at_once() : order_.run_here;
    if (at_once) return read();
    post([self = shared_from_this()] { self->read(); });
  }

 private:
  void post(WorkerPool::Task task) {
    const bool urgent = order_.waiter && order_.pages.count() < kPagesPerFrame;
    machinery_.workers.post(
        order_.node, urgent ? WorkerPool::Priority::kUrgent : WorkerPool::Priority::kBackground,
        std::move(task));
  }

  void take_memory() {
    if (uses_slot(machinery_, order_))
      slot_ = machinery_.slots.take(FrameSlots::State::kSpare, frame_.node);
    machinery_.budget.recharge(Budget::Use::kResident, charged_, order_.pages.bytes());
    const size_t size = buffer_size_for(machinery_, order_, *sources_);
    if (size > 0) read_status_ = take_buffer(size);
  }

  Status take_buffer(size_t size) {
    buffer_ = {};
    MEMX_ASSIGN(buffer_, machinery_.buffers.take(size));
    return {};
  }

  Status plan_reads() {
    MEMX_TRY(read_status_);
    MEMX_TRY(sources_->locate(machinery_.spill, {slot_, slot_ != nullptr ? kFrameSize : 0}));
    const size_t size = sources_->buffer_size();
    return size > buffer_.bytes().size() ? take_buffer(size) : Status();
  }

  void read() {
    if (sources_->on_disk().any()) read_status_ = plan_reads();
    if (!read_status_.ok() || sources_->read_size() == 0) return finish();
    if (!order_.ahead) return submit();
    machinery_.read_gate.enter([self = shared_from_this()] { self->submit(); });
  }

  void submit() {
    if (order_.pages.full()) machinery_.disk_rate.begin();
    machinery_.disk_read_bytes += sources_->read_size();
    machinery_.io->submit(
        IoEngine::Direction::kRead, sources_->reads(buffer_.bytes()),
        [self = shared_from_this()](Status status) { self->arrived(std::move(status)); });
  }

  void arrived(Status status) {
    if (order_.pages.full()) machinery_.disk_rate.end(sources_->on_disk().bytes());
    if (order_.ahead) machinery_.read_gate.leave();
    read_status_ = std::move(status);
    arrived_at_ = Clock::now();
    post([self = shared_from_this()] { self->finish(); });
  }

  Status decode_page(size_t page, PageOut out, Decoder::Stores stores) {
    if (sources_->on_disk().has(page)) MEMX_TRY(read_status_);
    Workbench& bench = Workbench::of_this_thread();
    MEMX_ASSIGN(EncodedPage encoded, sources_->page(page, buffer_.bytes(), bench.scratch));
    // A stamp reads the page back, which is quick only from the cache.
    if (to_stamp_.has(page)) stores = Decoder::Stores::kCached;
    MEMX_TRY(bench.decoder.decode(encoded, out, stores).in(frame_.region.name()));
    if (to_stamp_.has(page)) (*frame_.stamps)[page] = checksum(out, machinery_.stamp_seed);

    if (!to_cache_.has(page)) return {};
    if (encoded.codec == Codec::kRaw) encoded = bench.encoder.encode(encoded.bytes, hints_[page]);
    if (const auto blob = machinery_.pool.put(encoded, Pool::Kind::kCache, frame_.node)) {
      blobs_.push_back(*blob);
      cached_ |= PageMask::only(page);
    }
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
      machinery_.backend->copy(pages.data(), {from + (pages.data() - start), pages.size()},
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
    const Time start = Clock::now();
    decode(order_.pages, slot_, Decoder::Stores::kStreaming);
    Decoder::finish_streaming();
    if (!frame_.region.is_heap()) machinery_.decode_rate.add(kFrameSize, Clock::now() - start);
    if (failed_.none()) return;
    copy_in(order_.pages, slot_);
    machinery_.slots.give(std::exchange(slot_, nullptr), FrameSlots::State::kSpare, frame_.node);
  }

  void finish() {
    if (read_status_.ok()) read_status_ = sources_->check_reads(buffer_.bytes());
    Budget& budget = machinery_.budget;
    std::byte* read_slot = nullptr;
    if (sources_->reads_into_slot()) {
      read_slot =
          std::exchange(slot_, machinery_.slots.take(FrameSlots::State::kSpare, frame_.node));
    }
    budget.recharge(Budget::Use::kResident, charged_,
                    order_.pages.bytes() + (read_slot != nullptr ? kFrameSize : 0));
    decode_all();
    budget.recharge(Budget::Use::kResident, charged_, order_.pages.bytes());
    if (read_slot != nullptr)
      machinery_.slots.give(read_slot, FrameSlots::State::kSpare, frame_.node);
    sources_.reset();
    buffer_ = {};
    PageMask poisoned;
    if (last_try_ && failed_.has(order_.waiter->page)) poisoned = refuse_waiter();

    Lock lock(machinery_.mutex, std::defer_lock);
    if (parks_) lock.lock();
    bool huge = slot_ != nullptr;
    if (slot_ != nullptr && !(parks_ && frame_.to_park)) {
      if (lock) lock.unlock();
      huge = map_slot(machinery_, frame_, std::exchange(slot_, nullptr),
                      {true, !frame_.region.writable(), lasting_});
    }
    if (!lock) lock.lock();
    frame_.huge = huge;
    frame_.poisoned |= poisoned;
    commit();
    machinery_.release(lock, frame_, arrived_at_);
  }

  /// Returns the page if it is now poisoned.
  PageMask refuse_waiter() {
    const LoadOrder::Waiter& waiter = *order_.waiter;
    const MutableBytes page = frame_.bytes().subspan(waiter.page * kPageSize, kPageSize);
    log(LogLevel::kError, fmt::format("SIGBUS for the page at {}, which cannot be restored: {}",
                                      static_cast<void*>(page.data()), failure_.message()));
    return machinery_.backend->poison(page, waiter.thread) ? PageMask::only(waiter.page)
                                                           : PageMask();
  }

  void commit() {
    Residency& residency = machinery_.residency;
    const PageMask loaded = order_.pages - failed_;
    const PageMask restored = loaded & frame_.stored;
    machinery_.budget.recharge(Budget::Use::kResident, charged_, 0);
    frame_.present |= loaded;
    frame_.stamped |= loaded & to_stamp_;
    frame_.slept -= loaded;
    frame_.suspect = (frame_.suspect - loaded) | failed_;
    frame_.parked = slot_;
    frame_.to_park = false;
    frame_.loaded_at = Clock::now();
    residency.attach_blobs(frame_, cached_, blobs_);
    if (!frame_.pooled()) residency.drop_blobs(frame_, cached_);
    if (frame_.region.writable()) residency.drop_blobs(frame_, loaded - to_stamp_);
    if (frame_.region.is_heap()) {
      machinery_.sweep.loaded(frame_, order_.waiter || order_.in_stream ? restored : PageMask());
    }
    residency.freshen(frame_);
    if (order_.done) order_.done(failure_);
  }

  Machinery& machinery_;
  Frame& frame_;
  const LoadOrder order_;
  std::optional<PageSources> sources_;
  /// For a whole frame: where it is decoded.
  std::byte* slot_ = nullptr;
  bool parks_ = false;
  bool lasting_ = false;
  /// The waiter's page has failed before. After a first failure the thread just faults again.
  bool last_try_ = false;
  uint64_t charged_ = 0;
  ReadBuffers::Buffer buffer_;
  Status read_status_;
  Time arrived_at_;

  PageMask to_stamp_;
  PageMask to_cache_;
  PerPage<Hint> hints_;
  PageMask cached_;
  std::vector<Pool::Stored> blobs_;
  PageMask failed_;
  Status failure_;
};

}  // namespace

Room start_load(Machinery& machinery, Lock& lock, Frame& frame, const LoadOrder& order) {
  MEMX_CHECK(order.pages.any() && (order.pages & (frame.present | frame.poisoned)).none());
  PageSources sources(machinery.pool, frame, order.pages);
  Need need{order.pages.bytes(), std::nullopt, buffer_size_for(machinery, order, sources)};
  need.want = want_of(frame, order.pages);
  if (uses_slot(machinery, order)) need.frame_on = order.node;
  // The policy may yet decide to keep a copy.
  if (machinery.residency.shares().pooled_frames > 0)
    need.resident_bytes += ((order.pages & frame.in_file) - frame.stored).bytes();
  const Room room = machinery.reclaimer.make_room(lock, need, order.urgency);
  if (room != Room::kEnough) return room;

  const auto load = std::make_shared<Load>(machinery, frame, order, std::move(sources));
  const Unlocked unlocked(lock);
  load->start();
  return Room::kEnough;
}

}  // namespace memx
