#include "lib/watch/map_survey.h"

#include <algorithm>
#include <set>

#include "lib/runtime/allocation.h"
#include "lib/runtime/lifecycle.h"
#include "lib/watch/listed_model.h"

namespace memx {
namespace {

using Kind = watch::Area::Kind;

constexpr uint64_t kPagesPerStep = 64 * kMiB / kPageSize;

}  // namespace

void MapSurvey::start_round() {
  for (const ListedModel::Facts& model : ListedModel::all()) {
    if (model.page_count == 0) continue;
    jobs_.push_back({.key = {Kind::kModel, model.id},
                     .ranges = {{0, model.page_count}},
                     .page_count = model.page_count,
                     .stored_share = model.stored_share});
  }
  add_heap_jobs();
  std::set<Key> keys;
  for (const Job& job : jobs_) keys.insert(job.key);
  std::erase_if(findings_, [&](const auto& entry) { return !keys.contains(entry.first); });
  outdated_ = false;
}

void MapSurvey::add_heap_jobs() {
  const std::shared_ptr<runtime::Heap> heap = runtime::current_heap();
  heap_ = heap;
  if (!heap) return;
  const auto contexts = runtime::Context::all();
  std::map<const runtime::Context*, Job> jobs = {{nullptr, {.key = {Kind::kLoose, 0}}}};
  for (const auto& [handle, context] : contexts) {
    jobs[context.get()].key = {Kind::kContext, reinterpret_cast<uintptr_t>(handle)};
  }
  for (const std::weak_ptr<runtime::Allocation>& listed : heap->allocations()) {
    const std::shared_ptr<runtime::Allocation> allocation = listed.lock();
    const auto found = allocation ? jobs.find(allocation->owner().get()) : jobs.end();
    if (found == jobs.end()) continue;
    Job& job = found->second;
    const PageRange pages = allocation->in_heap();
    if (job.ranges.empty() || job.ranges.back().end() != pages.first) {
      job.ranges.push_back({pages.first, 0});
    }
    job.ranges.back().count += pages.count;
    job.page_count += pages.count;
    ++job.finding.allocations;
    job.finding.allocated_bytes += allocation->size();
  }
  for (auto& [context, job] : jobs) {
    std::ranges::reverse(job.ranges);
    if (job.page_count > 0) jobs_.push_back(std::move(job));
  }
}

std::optional<watch::Split> MapSurvey::measure(const Job& job, PageRange pages) const {
  std::optional<Census> census;
  if (job.key.first == Kind::kModel) {
    census = ListedModel::census(job.key.second, pages);
  } else if (const std::shared_ptr<runtime::Heap> heap = heap_.lock()) {
    census = heap->space().census(pages);
  }
  if (!census) return std::nullopt;
  const uint64_t file_pages = census->disk_pages - census->spilled_pages;
  const auto in_file =
      static_cast<uint64_t>(static_cast<double>(file_pages * kPageSize) * job.stored_share);
  return watch::Split{.resident_bytes = census->resident_pages * kPageSize,
                      .pool_bytes = census->pool_pages * kPageSize,
                      .disk_bytes = census->disk_pages * kPageSize,
                      .untouched_bytes = census->untouched_pages * kPageSize,
                      .encoded_bytes = census->pool_bytes + census->spilled_bytes + in_file};
}

void MapSurvey::step() {
  if (jobs_.empty()) return start_round();
  Job& job = jobs_.front();
  std::vector<watch::Cell>& cells = job.finding.cells;
  const uint64_t cell_count = std::min<uint64_t>(job.page_count, watch::kMostCells);
  // Nothing below can fail then, and leave a step half done.
  cells.reserve(cell_count);

  if (!job.ranges.empty()) {
    const uint64_t cell_end = (cells.size() + 1) * job.page_count / cell_count;
    PageRange& range = job.ranges.back();
    const uint64_t count = std::min({range.count, cell_end - job.pages_done, kPagesPerStep});
    const std::optional<watch::Split> split = measure(job, {range.first, count});
    if (!split) return jobs_.pop_front();

    range = {range.first + count, range.count - count};
    if (range.count == 0) job.ranges.pop_back();
    job.pages_done += count;
    job.finding.split += *split;
    job.in_this_cell += *split;
    if (job.pages_done == cell_end)
      cells.push_back(watch::Cell::of(std::exchange(job.in_this_cell, {})));
    return;
  }
  findings_[job.key] = std::move(job.finding);
  jobs_.pop_front();
}

const MapSurvey::Finding* MapSurvey::find(Key key) const {
  const auto found = findings_.find(key);
  return found == findings_.end() ? nullptr : &found->second;
}

}  // namespace memx
