#include "uffd/transfer/sharer.h"

#include "core/log.h"
#include "core/must_finish.h"
#include "core/sys/mapping_limits.h"
#include "core/sys/remap.h"

namespace memx {
namespace {

/// Below these, descriptors, labels and page tables cost too much of what sharing saves.
constexpr uint64_t kSmallestModel = 8 * kMiB;
constexpr size_t kFewestPages = 8;

PageRange range_of(const Frame& frame, PageMask run) {
  return {frame.first_page() + run.first(), run.count()};
}

}  // namespace

// A run of chunks makes two mappings, so they take an eighth of the process's at most.
Sharer::Sharer(bool enabled, uint64_t cgroup, Budget& budget, Governor& governor, Pool& pool,
               const Numa& numa)
    : enabled_(enabled),
      cgroup_(cgroup),
      budget_(budget),
      governor_(governor),
      pool_(pool),
      numa_(numa),
      runs_left_(static_cast<int64_t>(sys::mapping_limit() / 16)) {}

std::shared_ptr<SharedModel> Sharer::join(const Image& image) {
  std::shared_ptr<SharedModel> model;
  MustFinish::unless_out_of_memory([&] { model = open_commons(image); });
  const MutexLock lock(mutex_);
  if (model) models_.push_back(model);
  return model;
}

std::shared_ptr<SharedModel> Sharer::open_commons(const Image& image) {
  if (!enabled_ || image.page_count() * kPageSize < kSmallestModel) return nullptr;
  std::optional<Provenance> provenance = Provenance::of(image);
  if (!provenance) return nullptr;
  provenance->add(cgroup_);
  provenance->add(static_cast<uint64_t>(numa_.only_node().value_or(-1)));
  const auto join_commons = [&]() -> Result<std::shared_ptr<Commons>> {
    if (const auto limit = sys::tightest_limit()) {
      return fail(ENOMEM, "{} limits mappings", limit->setting);
    }
    return Commons::join(provenance->key(), divide_up(image.page_count(), kPagesPerFrame));
  };
  const Result<std::shared_ptr<Commons>> commons = join_commons();
  if (!commons.ok()) {
    log(LogLevel::kInfo, fmt::format("{}: is not shared with other processes: {}", image.path(),
                                     commons.status().message()));
    return nullptr;
  }
  return std::make_shared<SharedModel>(*std::move(provenance), *commons, numa_, runs_left_);
}

void Sharer::leave(const std::shared_ptr<SharedModel>& model) {
  if (!model) return;
  trim();
  const MutexLock lock(mutex_);
  std::erase(models_, model);
}

std::vector<PageMask> Sharer::runs_of(const Frame& frame, PageMask pages) {
  std::vector<PageMask> runs;
  while (frame.region.shared && pages.any()) {
    PageMask run = pages.first_run();
    const PageRange tensor = frame.region.tensor_at(frame.first_page() + run.first());
    if (frame.region.calls.has_choices() && tensor.count > 0) {
      run &= PageMask::of(tensor, frame.index);
    }
    if (run.count() >= kFewestPages) runs.push_back(run);
    pages -= run;
  }
  return runs;
}

std::vector<Pool::Stored> Sharer::adopt(const Frame& frame, Commons::Form form, PageMask run) {
  // It may be among them.
  if (has_chunks_to_return()) return_chunks();
  const std::shared_ptr<SharedModel>& model = frame.region.shared;
  return enter(model, model->find(form, range_of(frame, run)));
}

void Sharer::exchange(const Frame& frame, Commons::Form form, PageMask run,
                      std::span<Pool::Stored> blobs, Node node) {
  if (has_chunks_to_return()) return_chunks();
  const std::shared_ptr<SharedModel>& model = frame.region.shared;
  std::vector<BlobId> ids;
  for (const Pool::Stored& blob : blobs) ids.push_back(blob.id);
  SharedModel::Chunk chunk;
  {
    const Pool::Lease lease = pool_.open(ids);
    std::vector<EncodedPage> pages;
    pages.reserve(lease.size());
    for (size_t at = 0; at < lease.size(); ++at) {
      pages.push_back(std::get<EncodedPage>(lease.place(at)));
    }
    chunk = model->offer(form, range_of(frame, run).first, pages, node);
  }
  const std::vector<Pool::Stored> shared = enter(model, std::move(chunk));
  move_tail_to(model);
  if (shared.empty()) return;
  std::ranges::copy(shared, blobs.begin());
  pool_.release(ids);
}

std::vector<Pool::Stored> Sharer::enter(const std::shared_ptr<SharedModel>& model,
                                        SharedModel::Chunk chunk) {
  const MustFinish must_finish;
  const std::byte* start = chunk ? model->views().show(*chunk->hold) : nullptr;
  if (start == nullptr) return {};
  std::vector<EncodedPage> pages;
  for (const auto& page : std::span(chunk->label.pages).first(chunk->label.page_count)) {
    pages.push_back({page.codec, {start + page.offset, page.size}});
  }
  Borrowed* loan = nullptr;
  {
    const MutexLock lock(mutex_);
    loan = &in_pool_.emplace_front(*this, model, std::move(chunk->hold));
    loan->position = in_pool_.begin();
  }
  budget_.charge(Budget::Use::kPool, loan->cost());
  return pool_.borrow(pages, *loan);
}

void Sharer::Borrowed::end() {
  sharer.budget_.refund(Budget::Use::kPool, cost());
  sharer.budget_.charge(Budget::Use::kBuffers, cost());
  const MutexLock lock(sharer.mutex_);
  sharer.ended_.splice(sharer.ended_.end(), sharer.in_pool_, position);
  ++sharer.to_return_;
}

uint64_t Sharer::return_chunks() {
  const MustFinish must_finish;
  const MutexLock turn(return_mutex_);
  std::list<Borrowed> ended;
  {
    const MutexLock lock(mutex_);
    ended.swap(ended_);
  }
  uint64_t freed = 0;
  while (!ended.empty()) {
    const uint64_t cost = ended.front().cost();
    ended.front().model->views().hide(*ended.front().hold);
    ended.pop_front();
    budget_.refund(Budget::Use::kBuffers, cost);
    --to_return_;
    freed += cost;
  }
  governor_.note_unshared(freed);
  return freed;
}

uint64_t Sharer::move_tail_to(const std::shared_ptr<SharedModel>& model) {
  const MutexLock turn(return_mutex_);
  const uint64_t before = charged_tail_;
  if (with_tail_ && with_tail_ != model) with_tail_->commons().free_tail();
  with_tail_ = model;
  budget_.recharge(Budget::Use::kBuffers, charged_tail_, model ? model->commons().tail() : 0);
  return left_after(before, charged_tail_);
}

uint64_t Sharer::trim() { return return_chunks() + move_tail_to(nullptr); }

std::vector<std::shared_ptr<SharedModel>> Sharer::models() const {
  const MutexLock lock(mutex_);
  return models_;
}

void Sharer::tidy() {
  for (const auto& model : models()) model->tidy();
}

Commons::Usage Sharer::usage() const {
  const MustFinish must_finish;
  Commons::Usage sum;
  for (const auto& model : models()) {
    const Commons::Usage usage = model->commons().usage();
    sum.shared += usage.shared;
    sum.saved += usage.saved;
  }
  return sum;
}

void Sharer::for_each_commons(void (Commons::*hook)()) const {
  for (const auto& model : models()) (model->commons().*hook)();
}

}  // namespace memx
