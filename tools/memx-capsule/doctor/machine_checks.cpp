// The checks that need no pager.
#include <algorithm>

#include "core/host/pressure.h"
#include "core/io/uring_engine.h"
#include "core/sys/allowances.h"
#include "core/sys/mapping_limits.h"
#include "core/sys/memory.h"
#include "core/sys/placement.h"
#include "core/sys/userfault.h"
#include "core/text.h"
#include "tools/memx-capsule/doctor/checks.h"

namespace memx::tool {
namespace {

using enum Check::State;

// Empty if it cannot be read.
std::string setting(const std::string& path) {
  const Result<std::string> contents = text::read(path);
  return contents.ok() ? std::string(text::trim(*contents)) : "";
}

Check userfault_refused(const Status& refusal) {
  Check check{"userfaultfd", kMissing,
              std::string(system_failure(refusal.code(), "refused").message()),
              "faults are served by a SIGSEGV handler, which must share that signal with the "
              "application, and frames are put in place with mremap"};
  if (refusal.code() == ENOTSUP) {
    check.found = "it cannot write-protect pages";
    check.cures = {"Linux 5.11 or later on x86-64, or 6.10 or later on arm64"};
  } else {
    check.cures = {"docker run --device /dev/userfaultfd, if the container's user may open it",
                   "allow userfaultfd in the seccomp profile",
                   "outside a container: Linux 5.11 or later, built with CONFIG_USERFAULTFD"};
  }
  return check;
}

const char* describe(sys::Userfault::Access access) {
  using Access = sys::Userfault::Access;
  if (access == Access::kFull) return "full";
  return access == Access::kDevice ? "full, through /dev/userfaultfd" : "user mode only";
}

bool moves_a_page(const sys::Userfault& kernel) {
  const Result<sys::Mapping> from = sys::Mapping::create(kPageSize);
  const Result<sys::Mapping> to = sys::Mapping::create(kPageSize);
  if (!kernel.can_move() || !from.ok() || !to.ok() || !kernel.watch(to->bytes(), false).ok()) {
    return false;
  }
  std::ranges::fill(from->bytes(), std::byte{1});
  return kernel.move(to->data(), from->bytes()) == from->size() && *to->data() == std::byte{1};
}

bool poisons_a_page(const sys::Userfault& kernel) {
  const Result<sys::Mapping> page = sys::Mapping::create(kPageSize);
  // No thread has the number 0, so none gets the signal.
  return page.ok() && kernel.watch(page->bytes(), true).ok() && kernel.poison(page->bytes(), 0);
}

Check check_ring(const Status& ring) {
  if (ring.ok()) return {"io_uring", kOk, "a read through a ring works"};
  Check check{"io_uring", kMissing, std::string(ring.message()),
              "a few threads read with pread, at a system call and a wake-up for each read"};
  const std::string disabled = setting("/proc/sys/kernel/io_uring_disabled");
  if (!disabled.empty() && disabled != "0") {
    check.cures.emplace_back("sysctl -w kernel.io_uring_disabled=0");
  }
  check.cures.emplace_back(
      ring.code() == ENOMEM
          ? "raise the memlock limit"
          : "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile");
  return check;
}

Check check_memlock(const Status& ring) {
  const std::optional<uint64_t> limit = sys::locked_memory_limit();
  const std::string found = limit ? format_size(*limit) : "unlimited";
  if (!limit || ring.code() != ENOMEM) return {"memlock", kOk, found + "; memx locks no memory"};
  return {"memlock",
          kMissing,
          found,
          "this kernel counts io_uring's rings against the limit, and refuses them",
          {"ulimit -l 8192", "docker run --ulimit memlock=8388608"}};
}

bool gets_a_huge_page() {
  const auto huge_kib = [] {
    return text::keyed_number(setting("/proc/self/smaps_rollup"), "AnonHugePages").value_or(0);
  };
  const Result<sys::Mapping> frame = sys::Mapping::create(kFrameSize, kFrameSize);
  if (!frame.ok()) return false;
  sys::use_huge_pages(frame->bytes(), true);
  const uint64_t before = huge_kib();
  *static_cast<volatile std::byte*>(frame->data()) = std::byte{1};
  return huge_kib() > before;
}

Check check_page_size() {
  const std::string size = format_size(sys::kernel_page_size());
  const std::string limit = format_size(kPageSize);
  if (sys::kernel_page_size() <= kPageSize) {
    return {"page size", kOk, fmt::format("{}; memx needs {} or less", size, limit)};
  }
  return {"page size",
          kMissing,
          fmt::format("this kernel's pages are {}", size),
          fmt::format("memx does not start, since it moves memory in pages of {}", limit),
          {"boot a kernel with pages of 4 KiB; on Grace, one whose name does not end in 64k"}};
}

Check check_huge_pages() {
  if (gets_a_huge_page()) return {"huge pages", kOk, "a frame is one page"};
  const std::string folder = "/sys/kernel/mm/transparent_hugepage";
  const std::string enabled = setting(folder + "/enabled");
  Check check{"huge pages", kMissing, "a frame of 2 MiB got small pages",
              "frames are filled and moved in small pages, and reads miss the TLB more often"};
  if (enabled.empty()) {
    check.cures = {"a kernel built with CONFIG_TRANSPARENT_HUGEPAGE"};
  } else if (enabled.find("[never]") != std::string::npos) {
    check.cures = {fmt::format("on the host: echo madvise > {}/enabled", folder)};
  } else {
    check.cures = {fmt::format("on the host: echo madvise > {}/defrag", folder),
                   "start the process from one that has not set PR_SET_THP_DISABLE"};
  }
  return check;
}

Check check_numa() {
  const std::vector<sys::NumaNode> nodes = sys::numa_nodes();
  if (!nodes.empty()) {
    return {"mbind", kOk,
            fmt::format("{} of {} NUMA nodes usable",
                        std::ranges::count(nodes, true, &sys::NumaNode::usable), nodes.size())};
  }
  if (setting("/sys/devices/system/node/online").find_first_of(",-") == std::string::npos) {
    return {"mbind", kUnneeded, "not available, but only one NUMA node is in sight"};
  }
  return {"mbind",
          kMissing,
          "memory policies are refused",
          "there is one pool for all NUMA nodes, and frames may lie far from their reader",
          {"docker run --cap-add SYS_NICE",
           "allow mbind, get_mempolicy and set_mempolicy in the seccomp profile"}};
}

Check check_pressure() {
  if (open_pressure_watch().valid()) return {"PSI", kOk, "stalls for memory are reported"};
  Check check{"PSI", kMissing, "no trigger can be set",
              "a shortage that others cause is noticed within a second, and not as tasks stall"};
  if (setting("/proc/pressure/memory").empty()) {
    check.cures = {"boot with psi=1, on a kernel built with CONFIG_PSI"};
  } else {
    check.cures = {"Linux 6.5 or later, and write access to /proc/pressure/memory",
                   "write access to the memory.pressure file of the process's cgroup"};
  }
  return check;
}

std::string describe(const sys::MappingLimit& limit) {
  return fmt::format("{} allows {}, and leaves {}", limit.setting, format_size(limit.total),
                     format_size(limit.room));
}

Check check_addresses() {
  const std::optional<sys::MappingLimit> limit = sys::address_limit();
  if (!limit) return {"addresses", kOk, "unlimited"};
  return {"addresses",
          kMissing,
          describe(*limit),
          "each model needs its size in addresses, and the heap gets half of those that are left",
          {"ulimit -v unlimited, with MEMX_BUDGET or a cgroup to limit memory"}};
}

Check check_overcommit() {
  const std::optional<sys::MappingLimit> limit = sys::writable_limit();
  if (!limit) return {"overcommit", kOk, "memory counts only once it is touched"};
  return {"overcommit",
          kMissing,
          describe(*limit),
          "userfaultfd would count models and the heap in full, so signals are the default, and "
          "the budget keeps within that limit",
          {"ulimit -d unlimited, and on the host: sysctl -w vm.overcommit_memory=0"}};
}

}  // namespace

Checks check_userfault() {
  const Result<sys::Userfault> kernel = sys::Userfault::open();
  if (!kernel.ok()) {
    return {userfault_refused(kernel.status()),
            {"UFFDIO_MOVE", kUnneeded, "part of userfaultfd"},
            {"UFFDIO_POISON", kUnneeded, "part of userfaultfd"}};
  }
  Checks checks{{"userfaultfd", kOk, describe(kernel->access())}};
  if (moves_a_page(*kernel)) {
    checks.push_back({"UFFDIO_MOVE", kOk, "frames are moved, not copied"});
  } else {
    checks.push_back({"UFFDIO_MOVE",
                      kMissing,
                      "the kernel does not move pages",
                      "each frame is copied into place after decoding, in small pages",
                      {"Linux 6.8 or later"}});
  }
  if (poisons_a_page(*kernel)) {
    checks.push_back({"UFFDIO_POISON", kOk, "a damaged page is marked for all threads"});
  } else {
    checks.push_back({"UFFDIO_POISON",
                      kMissing,
                      "the kernel does not poison pages",
                      "no speed; the SIGBUS for a damaged page comes without its address",
                      {"Linux 6.6 or later"}});
  }
  return checks;
}

Checks check_io() {
  const Status ring = create_uring_engine().status();
  return {check_ring(ring), check_memlock(ring)};
}

Checks check_memory() {
  return {check_page_size(), check_huge_pages(), check_numa(),
          check_pressure(),  check_addresses(),  check_overcommit()};
}

}  // namespace memx::tool
