// What happens when a thread touches a page that is not there.
#pragma once

#include <map>

#include "uffd/backend/fault_backend.h"
#include "uffd/table/lock.h"
#include "uffd/table/readers.h"
#include "uffd/table/region.h"

namespace memx {

struct Machinery;

/// Never waits: a fault whose frame is claimed is woken when the claim ends, and one that finds no
/// room is queued. Guarded by the pager's mutex, which handle() takes.
class FaultHandler {
 public:
  explicit FaultHandler(Machinery& machinery) : machinery_(machinery) {}

  void handle(const Fault& fault, Node node);

  bool has_queue() const { return !queue_.empty(); }
  /// Has the queue looked at again.
  void memory_may_be_free();
  /// For a forked child, which has none of the threads that wait.
  void clear_queue() { queue_.clear(); }

 private:
  struct Request {
    std::shared_ptr<Region> region;
    Frame* frame;
    size_t page;
    pid_t thread;
    Node node;
    Time since;
    /// The pages around the fault that come with it.
    PageMask window;
    bool in_stream = false;
  };

  void handle_write(Lock& lock, const Request& request);
  /// Learns from the fault, and chooses the window.
  void follow_model(Request& request, Reader::Stream& stream);
  void follow_heap(Request& request, Reader::Stream& stream);
  /// Whether the fault has been dealt with. If not, the mutex has been held since its last look.
  bool serve(Lock& lock, const Request& request, bool first_in_line);
  void run_ahead(Lock& lock, const Request& request, const AccessOrder::Trail& trail);
  void wake_in_vain(Lock& lock, const Request& request);
  void serve_queue();

  Machinery& machinery_;
  /// By ticket.
  std::multimap<uint64_t, Request> queue_;
  bool serving_queue_ = false;
};

}  // namespace memx
