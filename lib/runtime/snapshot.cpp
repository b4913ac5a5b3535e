#include "lib/runtime/snapshot.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/sys/private_folder.h"
#include "lib/runtime/capsule_pages.h"
#include "uffd/transfer/workbench.h"

namespace memx::runtime {
namespace {

using Run = Snapshot::Run;

constexpr const char* kRunsFile = "pidx-runs";

std::string file_in(const std::string& directory) { return directory + "/heap.memx"; }

Status nothing_allocated() { return fail(ENOENT, "nothing is allocated, so nothing is exported"); }

/// Where a run's pages end, as a rank.
uint64_t end_rank(std::span<const Run> runs, size_t index, uint64_t page_count) {
  return index + 1 < runs.size() ? runs[index + 1].rank : page_count;
}

// Eight bytes a run, where a tensor for each would take a reader hundreds.
Status write_runs(std::span<const Run> runs, uint64_t page_count, CapsuleWriter& writer) {
  const Bytes bytes = std::as_bytes(runs);
  Encoder encoder;
  for (size_t done = 0; done < bytes.size(); done += kPageSize) {
    const Bytes page = bytes.subspan(done, std::min(kPageSize, bytes.size() - done));
    MEMX_TRY(writer.append_extra(encoder.encode(page, {})));
  }
  writer.add_file({kRunsFile, {{page_count * kPageSize, bytes.size()}}});
  return {};
}

Result<std::vector<Run>> read_runs(const Capsule& capsule) {
  const uint64_t page_count = capsule.page_count();
  const std::vector<StoredFile>& files = capsule.files();
  if (page_count == 0 || files.size() != 1 || files[0].path != kRunsFile) {
    return fail(EINVAL, "{}: was not written by memx_runtime_capsule_export()", capsule.path());
  }
  const Status inconsistent = fail(EINVAL, "{}: the table of runs is inconsistent", capsule.path());
  const uint64_t size = files[0].size();
  if (files[0].segments.size() != 1 || files[0].segments[0].offset != page_count * kPageSize ||
      size == 0 || size % sizeof(Run) != 0 || size / sizeof(Run) > page_count) {
    return inconsistent;
  }

  const PageRange pages{page_count, divide_up(size, kPageSize)};
  std::vector<Run> runs(pages.count * kPageSize / sizeof(Run));
  Decoder& decoder = Workbench::of_this_thread().decoder;
  const auto decode = [&](uint64_t page, EncodedPage stored) {
    const MutableBytes all = std::as_writable_bytes(std::span(runs));
    const PageOut out = all.subspan((page - pages.first) * kPageSize).first<kPageSize>();
    return decoder.decode(stored, out).in(capsule.path());
  };
  MEMX_TRY(read_pages(capsule, pages, decode).status());
  runs.resize(size / sizeof(Run));

  uint64_t lowest_pidx = 0;
  for (size_t i = 0; i < runs.size(); ++i) {
    const uint64_t end = end_rank(runs, i, page_count);
    if (runs[i].pidx < lowest_pidx || runs[i].rank >= end) return inconsistent;
    lowest_pidx = runs[i].pidx + (end - runs[i].rank);
  }
  if (runs[0].rank != 0 || lowest_pidx - 1 > UINT32_MAX) return inconsistent;
  return runs;
}

}  // namespace

Result<uint64_t> Snapshot::write(const Heap& heap, const std::string& directory) {
  const auto allocations = heap.allocations();
  if (allocations.empty()) return nothing_allocated();
  MEMX_TRY(as_io_failure(sys::make_private_folder(directory)));
  Result<CapsuleWriter> writer = CapsuleWriter::create(file_in(directory), sys::Existing::kReplace);
  MEMX_TRY(as_io_failure(writer.status()));

  std::vector<Run> runs;
  uint64_t page_count = 0;
  for (const auto& listed : allocations) {
    const auto allocation = listed.lock();
    if (allocation == nullptr) continue;
    const PageRange pages = allocation->in_heap();
    if (runs.empty() || runs.back().pidx + (page_count - runs.back().rank) != pages.first) {
      runs.push_back({static_cast<uint32_t>(pages.first), static_cast<uint32_t>(page_count)});
    }
    MEMX_TRY(as_io_failure(write_pages(*allocation, *writer)));
    page_count += pages.count;
  }
  if (page_count == 0) return nothing_allocated();
  writer->add_tensor({.name = "pages",
                      .dtype = "U8",
                      .shape = {page_count, kPageSize},
                      .size = page_count * kPageSize});
  MEMX_TRY(as_io_failure(write_runs(runs, page_count, *writer)));
  Result<uint64_t> size = writer->finish();
  MEMX_TRY(as_io_failure(size.status()));
  return size;
}

Result<Snapshot> Snapshot::open(const std::string& directory) {
  Result<sys::File> file = sys::File::open(file_in(directory), sys::File::Caching::kDirect);
  MEMX_TRY(as_io_failure(file.status()));
  MEMX_ASSIGN(auto capsule, Capsule::open(*std::move(file), kSmallIndexCache));
  MEMX_ASSIGN(auto runs, read_runs(*capsule));
  return Snapshot(std::move(capsule), std::move(runs));
}

Result<uint64_t> Snapshot::rank_of(uint32_t pidx) const {
  const size_t next = std::ranges::upper_bound(runs_, pidx, {}, &Run::pidx) - runs_.begin();
  if (next > 0) {
    const uint64_t rank = uint64_t{runs_[next - 1].rank} + (pidx - runs_[next - 1].pidx);
    if (rank < end_rank(runs_, next - 1, page_count())) return rank;
  }
  return fail(ENOENT, "{}: has no page with pidx {}", capsule_->path(), pidx);
}

Result<uint32_t> Snapshot::pidx_at(uint64_t rank) const {
  if (rank >= page_count()) {
    return fail(ENOENT, "{}: has {} pages, so none of rank {}", capsule_->path(), page_count(),
                rank);
  }
  const Run& run = *std::prev(std::ranges::upper_bound(runs_, rank, {}, &Run::rank));
  return static_cast<uint32_t>(run.pidx + (rank - run.rank));
}

Result<uint64_t> Snapshot::copy(std::span<const uint64_t> ranks, std::byte* dst,
                                size_t stride) const {
  std::vector<size_t> order(ranks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t position) { return ranks[position]; });
  PageSet pages;
  for (const size_t position : order) pages.append({ranks[position], 1});

  Decoder& decoder = Workbench::of_this_thread().decoder;
  auto next = order.begin();
  return read_pages(*capsule_, pages, [&](uint64_t page, EncodedPage stored) {
    for (; next != order.end() && ranks[*next] == page; ++next) {
      const PageOut out(dst + *next * stride, kPageSize);
      MEMX_TRY(decoder.decode(stored, out).in(capsule_->path()));
    }
    return Status();
  });
}

}  // namespace memx::runtime
