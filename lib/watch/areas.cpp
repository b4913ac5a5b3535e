#include "lib/watch/areas.h"

#include <algorithm>

#include "gpu/snapshot.h"
#include "lib/runtime/context.h"
#include "lib/runtime/lifecycle.h"
#include "lib/watch/listed_model.h"

namespace memx {
namespace {

using watch::Area;
using Kind = Area::Kind;

Area area_of(Kind kind, std::string_view name, uint64_t size) {
  Area area;
  area.kind = kind;
  area.name = decltype(area.name)(name);
  area.size_bytes = size;
  return area;
}

void add(watch::Figures& figures, const Area& area) {
  std::vector<Area>& areas = figures.areas;
  if (areas.size() == watch::kMostAreas) {
    ++figures.totals.omitted_areas;
    const auto smallest = std::ranges::min_element(areas, {}, &Area::size_bytes);
    if (area.size_bytes <= smallest->size_bytes) return;
    areas.erase(smallest);
  }
  areas.push_back(area);
}

void add_surveyed(watch::Figures& figures, Area area, const MapSurvey::Finding* finding) {
  if (finding != nullptr) {
    area.split = finding->split;
    area.cell_count = static_cast<uint32_t>(finding->cells.size());
    std::ranges::copy(finding->cells, area.cells.begin());
    figures.totals.split += finding->split;
  }
  add(figures, area);
}

Area vbar_area(const gpu::VbarSnapshot& vbar, int device) {
  Area area = area_of(Kind::kVbar, vbar.name, vbar.size_bytes);
  const auto bytes_of = [&](uint64_t pages) {
    return std::min(pages * vbar.page_bytes, vbar.size_bytes);
  };
  area.device = device;
  area.priority = vbar.rank;
  area.watermark_bytes = bytes_of(vbar.watermark_pages);
  area.pinned_bytes = bytes_of(vbar.pinned_pages);
  area.split.resident_bytes = bytes_of(vbar.resident_pages);
  area.split.untouched_bytes = vbar.size_bytes - area.split.resident_bytes;
  area.faults = vbar.faults;
  area.offloaded_faults = vbar.offloaded_faults;
  area.evicted_bytes = vbar.evicted_pages * vbar.page_bytes;

  const size_t page_count = vbar.pages.size();
  area.cell_count = static_cast<uint32_t>(std::min(page_count, watch::kMostCells));
  for (size_t cell = 0, page = 0; cell < area.cell_count; ++cell) {
    watch::Split pages;
    uint64_t pinned = 0;
    for (; page < (cell + 1) * page_count / area.cell_count; ++page) {
      const bool resident = (vbar.pages[page] & gpu::kPageResident) != 0;
      ++(resident ? pages.resident_bytes : pages.untouched_bytes);
      if (resident && (vbar.pages[page] & gpu::kPagePinned) != 0) ++pinned;
    }
    area.cells[cell] = watch::Cell::of(pages, pinned);
  }
  return area;
}

}  // namespace

watch::Figures gather_areas(const MapSurvey& survey) {
  watch::Figures figures;
  for (const gpu::DeviceSnapshot& device : gpu::snapshot()) {
    for (const gpu::VbarSnapshot& vbar : device.vbars) {
      figures.totals.vbar_faults += vbar.faults;
      figures.totals.vbar_offloaded_faults += vbar.offloaded_faults;
      add(figures, vbar_area(vbar, device.ordinal));
    }
  }
  for (const ListedModel::Facts& model : ListedModel::all()) {
    ++figures.totals.model_count;
    figures.totals.model_bytes += model.page_count * kPageSize;
    add_surveyed(figures, area_of(Kind::kModel, model.path, model.page_count * kPageSize),
                 survey.find({Kind::kModel, model.id}));
  }
  for (const auto& [handle, context] : runtime::Context::all()) {
    const memx_runtime_context_stats_t stats = context->stats();
    Area area = area_of(Kind::kContext, context->name(), stats.bytes_in_use);
    area.quota_bytes = stats.quota_bytes;
    area.allocations = stats.allocations_live;
    area.quota_refusals = stats.allocation_failures_quota;
    add_surveyed(figures, area, survey.find({Kind::kContext, reinterpret_cast<uintptr_t>(handle)}));
  }
  if (const MapSurvey::Finding* loose = survey.find({Kind::kLoose, 0})) {
    Area area = area_of(Kind::kLoose, "", loose->allocated_bytes);
    area.allocations = loose->allocations;
    add_surveyed(figures, area, loose);
  }
  if (const std::shared_ptr<runtime::Heap> heap = runtime::current_heap()) {
    const SpaceCounters counters = heap->space().counters();
    figures.totals.touched_heap_bytes =
        (counters.resident_pages + counters.stored_pages) * kPageSize;
  }
  return figures;
}

}  // namespace memx
