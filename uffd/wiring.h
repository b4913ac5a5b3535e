// Builds the parts of a pager, lowest first, and gives each what it uses. Only Pager sees this,
// and the benchmark that has to tell the parts' locks apart.
#pragma once

#include "core/host/cores.h"
#include "uffd/lessor.h"
#include "uffd/pager.h"
#include "uffd/serve/allocations.h"
#include "uffd/serve/compressor.h"
#include "uffd/serve/fault_handler.h"
#include "uffd/serve/heap_strategy.h"
#include "uffd/serve/holds.h"
#include "uffd/serve/inspector.h"
#include "uffd/serve/keeper.h"
#include "uffd/serve/mapper.h"
#include "uffd/serve/model_strategy.h"
#include "uffd/serve/prefetcher.h"

namespace memx {

struct Pager::Wiring final : private FrameTable::Listener {
  Wiring(std::unique_ptr<FaultBackend> fault_backend, const Settings& settings, MemoryProbe probe,
         Clock& its_clock, Numa nodes);
  ~Wiring();

  /// Once, and again in a forked child.
  Status start_threads();
  Result<std::unique_ptr<Space>> open_space(RegionStrategy& strategy, uint64_t page_count,
                                            std::unique_ptr<Image> image, bool writable);

  Clock& clock;
  const unsigned wanted_threads;
  const unsigned cores = usable_cores();
  const Numa numa;
  const bool shares;
  const uint64_t limited_cgroup;
  const std::unique_ptr<FaultBackend> backend;

  // table/
  FrameTable table{*backend, clock, *this};
  Readers readers;
  PagerCounters counters;

  // memory/
  Budget budget;
  Governor governor;
  FrameSlots slots{*backend, numa, budget};
  ReadBuffers buffers{budget};
  Pool pool{slots, numa.node_count()};
  Spill spill{pool};
  Accounts accounts{budget, pool};
  Residency residency{budget, accounts, backend->moves()};

  // transfer/
  const Stamper stamper = Stamper::random();
  Disk disk;
  WorkerPool workers{*backend, numa, cores, clock};
  DecoderPace pace{cores, budget, table, readers, workers};
  Sharer sharer{shares, limited_cgroup, budget, governor, pool, numa};
  Lender lender{*backend, slots, residency, governor, stamper};
  FrameMoves moves{table, *backend, slots, pool, accounts, residency, lender};
  const PageRead::Means reading{buffers, spill, disk, workers};
  Loader loader{table, *backend, budget, slots,   pool, accounts, reading,
                moves, lender,   sharer, stamper, numa, clock};
  Packer packer{table, budget, pool, accounts, reading, sharer, numa, clock};
  Deliveries deliveries{table.mutex(), pool, reading};
  Evictor evictor{table, *backend, governor, slots,   pool,     accounts,
                  moves, lender,   sharer,   stamper, counters, clock};

  // reclaim/
  Alarm alarm{clock};
  Allotment allotment{budget,   governor,  table, readers,
                      accounts, residency, disk,  loader.decode_meter(),
                      packer,   pace,      clock};
  Recycler recycler{slots,   buffers, accounts,  residency,
                    evictor, sharer,  allotment, numa.node_count()};
  Spiller spiller{pool, spill, alarm, clock};
  Victims victims{table, slots, accounts, residency, spiller};
  MapRelief map_relief{table, backend->mappings(), recycler, clock};
  Reclaimer reclaimer{table,   budget,     governor,  slots,     buffers, deliveries,
                      pool,    accounts,   residency, allotment, victims, recycler,
                      spiller, map_relief, alarm,     counters,  clock};
  Prober prober{residency, moves, recycler, backend->moves(), clock};
  IdleSweep sweep{table, accounts, moves, recycler, stamper, alarm, clock};
  Upkeep upkeep{table, budget,     governor, pool,   spill,    accounts,
                disk,  deliveries, recycler, lender, counters, clock};

  // serve/
  Admission admission{residency, loader, reclaimer};
  FaultQueue queue{workers, [this] { faults.serve_queue(); }};
  Refusals refusals{table, *backend, reclaimer, alarm, clock};
  ReadAhead read_ahead{table.mutex(), readers, accounts,  residency, workers, pace,
                       allotment,     prober,  admission, queue,     counters};
  HeapStrategy heaps{residency, sweep, read_ahead, clock};
  ModelStrategy models{residency, allotment, read_ahead};
  FaultHandler faults{table, *backend, readers,   residency, moves,    pace,     allotment,
                      sweep, alarm,    admission, queue,     refusals, counters, clock};
  Fetcher fetcher{numa, moves, allotment, reclaimer, admission, clock};
  Prefetcher prefetcher{table.mutex(), fetcher};
  Backlog backlog{moves, recycler, alarm};
  Keeper keeper{table.mutex(), alarm, upkeep,   sweep,   map_relief,
                reclaimer,     queue, refusals, backlog, clock};
  Eraser eraser{table, accounts, residency, moves, sweep};
  Mapper mapper{cores,    table, *backend, readers, accounts, deliveries,
                recycler, alarm, eraser,   lender,  sharer,   clock};
  Allocations allocations{numa,       budget,    pool,  accounts, recycler,
                          map_relief, reclaimer, alarm, eraser};
  Holds holds{budget, accounts, residency, moves, allotment, map_relief, sweep, queue, fetcher};
  Compressor compressor{pool, moves, deliveries, recycler, map_relief, fetcher};
  Inspector inspector{table.mutex(), pool};
  Supply supply{table, residency, moves, allotment, reclaimer, packer, deliveries, counters};
  Lessor lessor{table.mutex(), numa,      budget,    pool,  reading,
                deliveries,    allotment, reclaimer, supply};

 private:
  void claim_ended(Frame& frame) MEMX_LOCKED override {
    accounts.refile(frame);
    queue.memory_may_be_free();
  }
  void stalls_ended() MEMX_LOCKED override { pace.update(); }
};

}  // namespace memx
