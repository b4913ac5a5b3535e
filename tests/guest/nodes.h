// Where memory lands, by the kernel's account. In the guest, node n has CPU n.
#pragma once

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <sstream>
#include <thread>

#include "core/sys/memory.h"
#include "tests/guest/fixtures.h"

namespace memx::test {

inline constexpr int64_t kKernelPage = 4 * kKiB;

/// Bytes on each node.
using Spread = std::array<int64_t, 8>;

/// On a thread of its own, since memx keeps to the CPUs that its first caller was allowed.
inline void on_node(int node, const std::function<void()>& body) {
  std::thread([&] {
    cpu_set_t cpus{};
    CPU_SET(node, &cpus);
    ASSERT_EQ(::sched_setaffinity(0, sizeof cpus, &cpus), 0);
    body();
  }).join();
}

/// The resident part of a range.
inline Spread spread_of(Bytes range) {
  std::vector<const std::byte*> pages;
  for (size_t at = 0; at < range.size(); at += kKernelPage) pages.push_back(&range[at]);
  std::vector<int> nodes(pages.size());
  EXPECT_EQ(::syscall(SYS_move_pages, 0, pages.size(), pages.data(), nullptr, nodes.data(), 0), 0);
  Spread spread{};
  for (const int node : nodes) {
    if (node >= 0) spread.at(node) += kKernelPage;
  }
  return spread;
}

/// All of the process's anonymous and shared memory, once memx has freed its spare frames.
inline Spread spread_of_process() {
  EXPECT_OK(call(memx_runtime_trim(0, nullptr)));
  // Only pages that are mapped have a node here, and shared ones are not until they are read.
  std::ifstream ranges("/proc/self/maps");
  for (std::string line; std::getline(ranges, line);) {
    if (line.find("memx-commons") == std::string::npos) continue;
    const uintptr_t start = std::stoul(line, nullptr, 16);
    const uintptr_t end = std::stoul(line.substr(line.find('-') + 1), nullptr, 16);
    sys::populate({reinterpret_cast<std::byte*>(start), end - start});
  }
  Spread spread{};
  std::ifstream maps("/proc/self/numa_maps");
  for (std::string line; std::getline(maps, line);) {
    const bool is_file = line.find(" file=") != std::string::npos;
    if (is_file && line.find("memx-commons") == std::string::npos) continue;
    std::istringstream fields(line);
    for (std::string field; fields >> field;) {
      if (field[0] == 'N') spread.at(field[1] - '0') += std::stol(field.substr(3)) * kKernelPage;
    }
  }
  return spread;
}

}  // namespace memx::test
