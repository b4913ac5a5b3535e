// Works through pages a frame at a time, on several threads, with the outcome of one.
#pragma once

#include <functional>
#include <memory>

#include "core/status.h"
#include "core/units.h"

namespace memx {

/// One per thread. Each prepare() is followed by commit() of the same pages.
class FrameJob {
 public:
  virtual ~FrameJob() = default;
  /// Runs beside other jobs.
  virtual Status prepare(PageRange pages) = 0;
  /// Runs alone, in the order of the pages.
  virtual Status commit(PageRange pages) = 0;
};

/// Stops at the failure of the lowest page. 0 `threads` chooses by the number of cores; at most 16
/// are used.
Status run_frame_jobs(uint64_t page_count, unsigned threads,
                      const std::function<std::unique_ptr<FrameJob>()>& make_job);

}  // namespace memx
