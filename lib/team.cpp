#include "lib/team.h"

#include <array>
#include <atomic>

#include "core/multiply/kernels.h"
#include "lib/boundary.h"

namespace memx {
namespace {

/// So that a thread which loses its core leaves work to the others.
constexpr size_t kLargestShare = 4 * kMiB;

struct Job {
  static void take_shares(void* argument) noexcept {
    Job& job = *static_cast<Job*>(argument);
    const NoFork no_fork(job.loan);
    while (job.error == 0) {
      const size_t first = job.next_row.fetch_add(job.share);
      if (first >= job.end) return;
      const int code =
          guarded([&] { return job.work(first, std::min(job.share, job.end - first)); });
      // The message is this thread's, and the caller's thread has to report it.
      if (int none = 0; code != 0 && job.error.compare_exchange_strong(none, code)) {
        std::string_view(memx_last_error()).copy(job.message.data(), job.message.size() - 1);
      }
    }
  }

  const Team::Work& work;
  std::atomic<size_t> next_row;
  size_t end;
  size_t share;
  NoFork::Loan loan = {};
  std::atomic<int> error = 0;
  std::array<char, 1024> message = {};
};

}  // namespace

Status Team::share(size_t first, size_t end, const Work& work) const {
  if (first == end) return {};
  const size_t shares = round_up(divide_up((end - first) * row_size, kLargestShare), threads);
  Job job{work, first, end, round_up(divide_up(end - first, shares), multiply::kBandRows)};
  run(Job::take_shares, &job, threads, 0);
  if (job.error != 0) return {job.error, job.message.data()};
  return job.next_row >= end ? Status() : fail(EINVAL, "the team returned without working");
}

}  // namespace memx
