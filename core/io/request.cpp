#include "core/io/request.h"

#include <mutex>

namespace memx {

struct RequestPart::Request {
  IoEngine::Direction direction{};
  IoEngine::Completion done;
  std::mutex mutex;
  size_t open_parts = 0;
  Status first_failure;
};

void RequestPart::enqueue(IoEngine::Direction direction, const std::vector<Transfer>& transfers,
                          IoEngine::Completion done, std::deque<RequestPart>& queue) {
  const auto request = std::make_shared<Request>();
  request->direction = direction;
  request->done = std::move(done);
  request->open_parts = std::max<size_t>(transfers.size(), 1);
  for (const Transfer& transfer : transfers) MEMX_CHECK(transfer.needed <= transfer.buffer.size());
  const size_t queued_before = queue.size();
  try {
    if (transfers.empty()) queue.push_back({request, {}});
    for (const Transfer& transfer : transfers) queue.push_back({request, transfer});
  } catch (const std::bad_alloc&) {
    // Half a request would write to buffers that the caller is about to give up.
    queue.resize(queued_before);
    throw;
  }
}

bool RequestPart::reads() const { return request_->direction == IoEngine::Direction::kRead; }

bool RequestPart::advance(int64_t answer) {
  // These mean that the kernel could not do it asynchronously, for want of a worker thread, say.
  const bool declined = answer == -EAGAIN || answer == -EINTR || answer == -ECANCELED;
  if (answer < 0 && !declined) {
    const char* action = reads() ? "cannot read" : "cannot write";
    end(system_failure(static_cast<int>(-answer), action).in(file().path()));
    return true;
  }
  if (answer <= 0) {
    // Unlike another attempt, a blocking call is sure to settle it.
    run_blocking();
    return true;
  }
  moved_ += answer;
  const bool off_block = file().direct() && moved_ % kDiskBlock != 0;
  const bool met_end_of_file = reads() && off_block && moved_ >= transfer_.needed;
  if (rest().empty() || met_end_of_file) {
    end({});
    return true;
  }
  if (!off_block) return false;
  moved_ = round_down(moved_, kDiskBlock);
  run_blocking();
  return true;
}

void RequestPart::run_blocking() {
  if (rest().empty()) return end({});
  end(reads() ? read_rest() : file().write(offset(), rest()));
}

Status RequestPart::read_rest() {
  MEMX_ASSIGN(const size_t count, file().read_some(offset(), rest()));
  moved_ += count;
  if (moved_ >= transfer_.needed) return {};
  return file().ends_before(transfer_.offset + transfer_.needed);
}

void RequestPart::end(const Status& status) {
  if (reads() && moved_ > 0 && !file().direct()) {
    // The kernel drops only whole folios, which are up to a huge page in size. Reaching back takes
    // the one that the previous read left half used.
    const uint64_t start = round_down(transfer_.offset, kFrameSize);
    file().drop_cache(start, round_up(offset(), kDiskBlock) - start);
  }
  const std::shared_ptr<Request> request = std::move(request_);
  {
    const std::lock_guard lock(request->mutex);
    if (request->first_failure.ok()) request->first_failure = status;
    if (--request->open_parts > 0) return;
  }
  std::exchange(request->done, nullptr)(request->first_failure);
}

}  // namespace memx
