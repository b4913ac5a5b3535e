// Made-up figures for the tests of memx-top's pure parts.
#pragma once

#include "tools/memx-top/sample.h"

namespace memx::top {

/// It has a model of 5 GiB, of which a fifth is resident, and a budget of 1 GiB.
inline Process process_with_model(int pid = 4321) {
  Process process;
  process.pid = pid;
  process.name = "python";
  process.command = "python serve.py";
  process.rates = Rates{};
  watch::Totals& totals = process.figures.totals;
  totals.fault_backend = watch::Text<16>("uffd-move");
  totals.io_engine = watch::Text<16>("uring");
  totals.budget_bytes = totals.used_bytes = totals.resident_bytes = kGiB;
  totals.proportional_bytes = kGiB;
  totals.reachable_budget_bytes = 60 * kGiB;
  totals.managed_bytes = totals.model_bytes = 5 * kGiB;
  totals.model_count = 1;
  totals.split = {.resident_bytes = kGiB, .disk_bytes = 4 * kGiB, .encoded_bytes = 3 * kGiB};

  watch::Area& model = process.figures.areas.emplace_back();
  model.name = watch::Text<256>("/models/llama.memx");
  model.size_bytes = totals.managed_bytes;
  model.split = totals.split;
  model.cell_count = watch::kMostCells;
  model.cells.fill(watch::Cell::of(model.split));
  return process;
}

}  // namespace memx::top
