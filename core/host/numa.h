#pragma once

#include <sys/types.h>

#include <optional>

#include "core/sys/placement.h"

namespace memx {

/// The nodes whose memory the process may use. With one node, only run_apart_from() makes system
/// calls.
///
/// Thread-safe.
class Numa {
 public:
  /// One node where memory policies are refused, as they are in containers.
  static Numa probe();

  /// A CPU whose own node is not usable belongs to the nearest one that is.
  Numa(const std::vector<sys::NumaNode>& machine, const std::vector<unsigned>& allowed_cpus,
       sys::MemoryPolicy policy = sys::MemoryPolicy::kLocal);

  size_t node_count() const { return nodes_.size(); }

  /// Where that thread of this process last ran; the caller's node if it is gone. Reads a file.
  Node node_of_thread(pid_t tid) const;
  Node current_node() const;

  /// Where that frame of a region belongs: with its user, unless the policy is to interleave.
  Node home_of(uint64_t frame, Node user) const {
    return policy_ == sys::MemoryPolicy::kInterleaved ? static_cast<Node>(frame % node_count())
                                                      : user;
  }

  /// Memory that the page-aligned range gets from now on comes from `node` while that has room.
  /// Does nothing under a policy that confines memory, since a full node would then break it; the
  /// kernel takes the allowed node that is nearest to the thread.
  void place(MutableBytes range, Node node) const;

  /// Keeps the calling thread on the node's CPUs, of those that were allowed at probe(). Does
  /// nothing if there are none.
  void run_on(Node node) const;

  /// The same on any number of nodes, and if it leaves any, without the CPU that the thread `tid`
  /// last ran on; 0 names no thread.
  void run_apart_from(pid_t tid, Node node) const;

  /// The kernel's number of the one node that has all the allowed CPUs, if there is one.
  std::optional<int> only_node() const;

  /// How many CPUs run_on() gives. 0 for a node that has only memory.
  unsigned cores_of(Node node) const;

 private:
  struct Member {
    int kernel_id = 0;
    std::vector<unsigned> allowed_cpus;
  };

  const Member& member(Node node) const;
  Node node_of_cpu(uint64_t cpu) const;

  sys::MemoryPolicy policy_;
  std::vector<Member> nodes_;
  std::vector<Node> cpu_nodes_;
};

}  // namespace memx
