// What the two engines share: the parts of a request, and how one is carried out by plain calls.
#pragma once

#include <deque>

#include "core/io/io_engine.h"

namespace memx {

/// One transfer of a submitted request. Used by one thread at a time; the parts of a request may
/// be on different threads.
class RequestPart {
 public:
  /// Appends a part for each transfer, and an empty one if there are none. The request lives until
  /// all its parts have ended.
  static void enqueue(IoEngine::Direction direction, const std::vector<Transfer>& transfers,
                      IoEngine::Completion done, std::deque<RequestPart>& queue);

  RequestPart() = default;

  bool reads() const;
  const sys::File& file() const { return *transfer_.file; }
  /// What is left to do.
  uint64_t offset() const { return transfer_.offset + moved_; }
  MutableBytes rest() const { return transfer_.buffer.subspan(moved_); }

  /// Takes the kernel's answer to an attempt at rest(): a count or a negated errno. True if the
  /// part has ended, false if the new rest() is to be tried.
  bool advance(int64_t answer);

  /// Does the rest with blocking calls, and ends the part.
  void run_blocking();

 private:
  struct Request;

  RequestPart(std::shared_ptr<Request> request, const Transfer& transfer)
      : request_(std::move(request)), transfer_(transfer) {}

  Status read_rest();
  void end(const Status& status);

  std::shared_ptr<Request> request_;
  Transfer transfer_;
  size_t moved_ = 0;
};

}  // namespace memx
