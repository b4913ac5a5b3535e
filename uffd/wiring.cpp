#include "uffd/wiring.h"

namespace memx {

Pager::Wiring::Wiring(std::unique_ptr<FaultBackend> fault_backend, const Settings& settings,
                      MemoryProbe probe, Clock& its_clock, Numa nodes)
    : clock(its_clock),
      wanted_threads(settings.threads),
      numa(std::move(nodes)),
      shares(settings.share),
      limited_cgroup(probe.limited_group()),
      backend(std::move(fault_backend)),
      governor(budget, std::move(probe), clock),
      disk(settings.io, clock) {}

Pager::Wiring::~Wiring() {
  prefetcher.stop();
  keeper.stop();
  workers.stop();
  // Its thread may still be on its way out of posting a task.
  disk.stop();
}

Status Pager::Wiring::start_threads() {
  MEMX_TRY(disk.start());
  spill.use(disk.engine());
  MEMX_TRY(workers.start(wanted_threads,
                         [this](const Fault& fault, Node node) { faults.handle(fault, node); }));
  MEMX_TRY(keeper.start());
  MEMX_TRY(prefetcher.start());
  // Last, so that the files take no descriptors that the rest cannot do without.
  spill.open_files();
  workers.resume();
  return {};
}

Result<std::unique_ptr<Space>> Pager::Wiring::open_space(RegionStrategy& strategy,
                                                         uint64_t page_count,
                                                         std::unique_ptr<Image> image,
                                                         bool writable) {
  MEMX_ASSIGN(sys::Mapping mapping, mapper.reserve(page_count));
  const MustFinish must_finish;
  MEMX_ASSIGN(std::shared_ptr<Region> region,
              mapper.open(strategy, std::move(mapping), std::move(image), writable));
  return std::make_unique<Space>(std::move(region), table.mutex(), mapper, allocations, fetcher,
                                 prefetcher, backlog, holds, compressor, inspector, lessor);
}

}  // namespace memx
