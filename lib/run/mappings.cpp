#include "lib/run/mappings.h"

#include <sys/mman.h>

#include <algorithm>

#include "capsule/view/file_view.h"
#include "core/sys/memory.h"
#include "lib/watch/listed_model.h"

namespace memx::run {
namespace {

/// From this size on, the rest of a mapping's last frame is under a quarter of it.
constexpr size_t kLargeMapping = 4 * kFrameSize;
constexpr size_t kLargestSharedArea = 64 * kMiB;
/// More than any machine's addresses, and little enough to be rounded up.
constexpr size_t kTooLarge = size_t{1} << 57;

std::byte* end_of(MutableBytes range) { return range.data() + range.size(); }

MutableBytes overlap(MutableBytes a, MutableBytes b) {
  std::byte* const begin = std::max(a.data(), b.data());
  return {begin, std::max(begin, std::min(end_of(a), end_of(b)))};
}

/// The whole units among the bytes [begin, end) of a space.
PageRange units_within(uint64_t begin, uint64_t end, size_t unit) {
  const uint64_t first = round_up(begin, unit);
  return {first / kPageSize, left_after(round_down(end, unit), first) / kPageSize};
}

size_t size_of(const auto& runs) {
  size_t size = 0;
  for (const auto& run : runs) size += run.bytes.size();
  return size;
}

}  // namespace

struct Mappings::Area {
  static Result<std::shared_ptr<Area>> create(Pager& pager, const Order& order,
                                              std::unique_ptr<FileView> view, bool is_shared) {
    FileView& shown = *view;
    MEMX_ASSIGN(std::unique_ptr<Space> space, pager.map_image(std::move(view), order.writable));
    return std::shared_ptr<Area>(new Area{pager, order.file, shown, is_shared, std::move(space)});
  }

  MutableBytes bytes() const { return {space->data(), space->size()}; }
  uint64_t offset_of(const std::byte* address) const { return address - space->data(); }

  Pager& pager;
  const std::shared_ptr<const MappableFile> file;
  /// Owned by the space.
  FileView& view;
  const bool is_shared;
  const std::unique_ptr<Space> space;
  const ListedModel listed{*space, view};
};

Mappings::Run Mappings::Run::within(MutableBytes range) const {
  const MutableBytes part = overlap(bytes, range);
  return {area, part, offset + (part.data() - bytes.data())};
}

Result<std::byte*> Mappings::map(Pager& pager, const Order& order) {
  const std::lock_guard lock(mutex_);
  MEMX_ASSIGN(const Run run, add(pager, order));
  if (order.populate) {
    const uint64_t start = run.area->offset_of(run.bytes.data());
    run.area->space->prefetch(PageRange::covering(start, run.bytes.size()));
  }
  return run.bytes.data();
}

Result<Mappings::Run> Mappings::add(Pager& pager, const Order& order) {
  if (order.size >= kTooLarge) return fail(ENOMEM, "there are not that many addresses");
  std::erase_if(areas_, [](const auto& entry) { return entry.second.expired(); });
  Order whole = order;
  whole.size = round_up(order.size, sys::kernel_page_size());
  Run run{};
  if (whole.size < kLargeMapping) {
    MEMX_ASSIGN(run, add_to_shared_area(pager, whole));
  } else {
    auto view = std::make_unique<FileView>(whole.file, whole.offset, whole.size);
    MEMX_ASSIGN(const auto area, Area::create(pager, whole, std::move(view), false));
    run = {area, area->bytes().first(whole.size), whole.offset};
  }
  areas_[run.area->space->data()] = run.area;
  runs_[run.bytes.data()] = run;
  return run;
}

Result<Mappings::Run> Mappings::add_to_shared_area(Pager& pager, const Order& order) {
  const auto add_to = [&](const std::shared_ptr<Area>& area) -> std::optional<Run> {
    const std::optional<PageRange> pages = area->view.add_window(order.offset, order.size);
    // They may have been loaded, as zeros, along with their neighbours.
    if (!pages || !area->space->zero(*pages).ok()) return std::nullopt;
    return Run{area, area->bytes().subspan(pages->first * kPageSize, order.size), order.offset};
  };
  for (const auto& [start, known] : areas_) {
    const std::shared_ptr<Area> area = known.lock();
    if (!area->is_shared || area->file != order.file) continue;
    if (area->space->writable() != order.writable) continue;
    if (std::optional<Run> run = add_to(area)) return *std::move(run);
  }
  const uint64_t size =
      std::clamp<uint64_t>(order.file->contents().size, order.size, kLargestSharedArea);
  auto view = std::make_unique<FileView>(order.file, round_up(size, kFrameSize) / kPageSize);
  MEMX_ASSIGN(const auto area, Area::create(pager, order, std::move(view), true));
  return *add_to(area);
}

std::vector<std::shared_ptr<Mappings::Area>> Mappings::areas_in(MutableBytes range) const {
  std::vector<std::shared_ptr<Area>> found;
  auto next = areas_.upper_bound(range.data());
  if (next != areas_.begin()) --next;
  for (; next != areas_.end() && next->first < end_of(range); ++next) {
    std::shared_ptr<Area> area = next->second.lock();
    if (area != nullptr && !overlap(area->bytes(), range).empty()) found.push_back(std::move(area));
  }
  return found;
}

std::vector<Mappings::Run> Mappings::runs_in(MutableBytes range) const {
  std::vector<Run> found;
  auto next = runs_.upper_bound(range.data());
  if (next != runs_.begin()) --next;
  for (; next != runs_.end() && next->first < end_of(range); ++next) {
    if (Run part = next->second.within(range); !part.bytes.empty())
      found.push_back(std::move(part));
  }
  return found;
}

void Mappings::remove(const Run& part) {
  const Run whole = runs_.extract(std::prev(runs_.upper_bound(part.bytes.data()))).mapped();
  for (const MutableBytes rest : {MutableBytes(whole.bytes.data(), part.bytes.data()),
                                  MutableBytes(end_of(part.bytes), end_of(whole.bytes))}) {
    if (!rest.empty()) runs_[rest.data()] = whole.within(rest);
  }

  // What the part has shared with earlier holes is free now too.
  const Area& area = *part.area;
  const uint64_t start = area.offset_of(part.bytes.data());
  uint64_t begin = round_down(start, kFrameSize);
  uint64_t end = round_up(start + part.bytes.size(), kFrameSize);
  for (const Run& other : runs_in(area.bytes().subspan(begin, end - begin))) {
    if (other.bytes.data() < part.bytes.data()) {
      begin = area.offset_of(end_of(other.bytes));
    } else {
      end = std::min(end, area.offset_of(other.bytes.data()));
    }
  }
  area.space->unlock(units_within(begin, end, kPageSize));
  // Only whole frames, so that the neighbours keep their huge pages. What is held stays.
  (void)area.space->zero(units_within(begin, end, kFrameSize));
}

std::optional<int> Mappings::unmap(MutableBytes range) {
  const std::lock_guard lock(mutex_);
  const std::vector<std::shared_ptr<Area>> areas = areas_in(range);
  if (areas.empty()) return std::nullopt;
  std::vector<MutableBytes> others;
  std::byte* next = range.data();
  for (const std::shared_ptr<Area>& area : areas) {
    if (next < area->space->data()) others.emplace_back(next, area->space->data());
    next = end_of(area->bytes());
  }
  if (next < end_of(range)) others.emplace_back(next, end_of(range));

  for (const MutableBytes other : others) {
    if (Space::all.find(other.data(), other.size()) != nullptr) return EPERM;
  }
  for (const MutableBytes other : others) {
    if (::munmap(other.data(), other.size()) != 0) return errno;
  }
  for (const Run& part : runs_in(range)) remove(part);
  return 0;
}

// The pager needs the page tables for itself, so less than a space allows is not enforced.
std::optional<int> Mappings::protect(MutableBytes range, int protection) {
  const std::lock_guard lock(mutex_);
  if (areas_in(range).empty()) return std::nullopt;
  const std::vector<Run> runs = runs_in(range);
  if (size_of(runs) != range.size()) return ENOMEM;
  const auto allows = [&](const Run& run) {
    return (protection & ~(run.area->space->writable() ? PROT_READ | PROT_WRITE : PROT_READ)) == 0;
  };
  return std::ranges::all_of(runs, allows) ? 0 : EACCES;
}

std::optional<int> Mappings::revert(MutableBytes range) {
  const std::lock_guard lock(mutex_);
  if (areas_in(range).empty()) return std::nullopt;
  const std::vector<Run> runs = runs_in(range);
  for (const Run& run : runs) {
    const Area& area = *run.area;
    const uint64_t start = area.offset_of(run.bytes.data());
    const PageRange pages = units_within(start, start + run.bytes.size(), kPageSize);
    if (const Status zeroed = area.space->zero(pages); !zeroed.ok()) return zeroed.code();

    // The kernel's pages are smaller than memx's, so the ends are written.
    std::byte* const base = area.space->data();
    for (const Run& edge : {run.within({base, pages.first * kPageSize}),
                            run.within(area.bytes().subspan(pages.end() * kPageSize))}) {
      const Contents& file = area.file->contents();
      const size_t size = std::min<uint64_t>(edge.bytes.size(), left_after(file.size, edge.offset));
      if (!file.read(edge.offset, edge.bytes.first(size)).ok()) return EIO;
      std::ranges::fill(edge.bytes.subspan(size), std::byte{});
    }
  }
  return size_of(runs) == range.size() ? 0 : ENOMEM;
}

std::optional<int> Mappings::resize(MutableBytes& range, size_t new_size, bool may_move) {
  const std::lock_guard lock(mutex_);
  if (areas_in(range).empty()) return std::nullopt;
  if (new_size == 0 || new_size >= kTooLarge) return EINVAL;
  const std::vector<Run> runs = runs_in(range);
  if (runs.size() != 1 || size_of(runs) != range.size()) return EFAULT;
  const Run& old = runs.front();

  new_size = round_up(new_size, sys::kernel_page_size());
  if (new_size <= range.size()) {
    if (new_size < range.size()) remove(old.within(range.subspan(new_size)));
    range = range.first(new_size);
    return 0;
  }
  if (!may_move) return ENOMEM;
  const Area& area = *old.area;
  const bool writable = area.space->writable();
  const Result<Run> grown = add(area.pager, {area.file, old.offset, new_size, writable});
  if (!grown.ok()) return ENOMEM;
  // Pages that this leaves as the file has them are still dropped, and not stored.
  if (writable) std::ranges::copy(range, grown->bytes.begin());
  remove(old);
  range = grown->bytes;
  return 0;
}

}  // namespace memx::run
