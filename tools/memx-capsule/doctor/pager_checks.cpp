// The checks that are made on a running pager.
#include <algorithm>
#include <filesystem>

#include "core/host/memory_facts.h"
#include "core/sys/allowances.h"
#include "core/sys/mapping_limits.h"
#include "core/sys/unnamed_file.h"
#include "core/text.h"
#include "memx.h"
#include "memx_runtime.h"
#include "tools/memx-capsule/doctor/checks.h"
#include "uffd/memory/spill/directories.h"

namespace memx::tool {
namespace {

using enum Check::State;

constexpr PageRange kFrame{0, kPagesPerFrame};

Result<std::unique_ptr<Space>> untouched_frame(Pager& pager) {
  MEMX_ASSIGN(std::unique_ptr<Space> space, pager.map_heap(kFrame.count));
  space->allocate(kFrame, Hint());
  return space;
}

Status round_trip(Pager& pager, Space::Depth depth) {
  MEMX_ASSIGN(const auto space, untouched_frame(pager));
  const std::span words(reinterpret_cast<uint32_t*>(space->data()), kFrameSize / sizeof(uint32_t));
  const auto value = [](size_t at) { return static_cast<uint32_t>(at / 64); };
  for (size_t at = 0; at < words.size(); ++at) words[at] = value(at);
  space->sleep(kFrame, depth);
  if (depth == Space::Depth::kDisk) MEMX_TRY(pager.spill_pool().status());
  for (size_t at = 0; at < words.size(); ++at) {
    if (words[at] != value(at)) return fail(EIO, "managed memory came back with other bytes");
  }
  return {};
}

// Only the library has the guard, so this starts its pager too.
Check check_system_calls(const Settings& settings) {
  void* const untouched = memx_runtime_malloc(kPageSize);
  const bool works =
      untouched != nullptr && sys::kernel_can_read(static_cast<std::byte*>(untouched));
  memx_runtime_free(untouched);
  if (works && settings.guard) {
    return {"system calls", kOk,
            "the C library's work on managed memory; io_uring, AIO, RDMA and devices need a hold"};
  }
  return {"system calls",
          kMissing,
          untouched != nullptr ? "the C library's calls are not guarded" : memx_last_error(),
          "a range must be held (memx_hold, memx_model_hold) for a system call, and memx's "
          "descriptors, signals and mappings must be left alone",
          {"unset MEMX_GUARD"}};
}

// The guard does not know of this pager's memory.
Check check_raw_calls(Pager& pager, const Settings& settings) {
  const Result<std::unique_ptr<Space>> space = untouched_frame(pager);
  if (space.ok() && sys::kernel_can_read((*space)->data())) {
    return {"raw calls", kOk, "those that only copy bytes can use memory that is not resident"};
  }
  Check check{"raw calls", kMissing, "they get EFAULT from managed memory that is not resident",
              "no speed; a range must be held (memx_hold, memx_model_hold) for a system call that "
              "bypasses the C library, or for a mutex in it"};
  if (!pager.uses_signals()) {
    check.cures = {"sysctl -w vm.unprivileged_userfaultfd=1",
                   "read and write access to /dev/userfaultfd (Linux 6.1 or later)",
                   "CAP_SYS_PTRACE"};
  } else if (settings.faults == Settings::Faults::kAuto) {
    check.cures = {"userfaultfd, with read and write access to /dev/userfaultfd"};
  } else {
    check.cures = {"unset MEMX_FAULTS"};
  }
  return check;
}

Check check_direct_io(const std::string& folder) {
  const Result<sys::File> file = sys::create_unnamed_file(folder, folder);
  if (file.ok() && file->direct()) return {"O_DIRECT", kOk, "works in " + folder};
  return {"O_DIRECT",
          kMissing,
          "the file system of " + folder + " refuses it",
          "spilled pages are copied through the page cache, and wait there to be written",
          {"set MEMX_SPILL_DIR to a folder on ext4 or XFS"}};
}

Checks check_spill(Pager& pager, const Settings& settings) {
  const Status spilled = round_trip(pager, Space::Depth::kDisk);
  std::string first;
  std::string found;
  for (const std::string& folder : spill_directories(settings.spill_dir)) {
    if (!spilled.ok() || !pager.set_spill_directory(folder).ok()) continue;
    std::error_code error;
    const uint64_t free = std::filesystem::space(folder, error).available;
    found += (found.empty() ? "" : "; when that is full, ") + folder;
    if (!error) found += ", " + format_size(free) + " free";
    if (first.empty()) first = folder;
  }
  if (!found.empty()) return {{"spill folder", kOk, found}, check_direct_io(first)};
  return {{"spill folder",
           kMissing,
           std::string(spilled.message()),
           "written memory that does not compress into the budget goes over it: allocations fail, "
           "and a writer gets SIGBUS once no memory is to spare; models that are only read need no "
           "spill folder",
           {"set MEMX_SPILL_DIR to a writable folder on a disk"}},
          {"O_DIRECT", kUnneeded, "there is no spill folder to try it in"}};
}

Check check_limit(const Pager& pager) {
  const Result<MemoryFacts> facts = MemoryProbe().read();
  const Result<std::string> meminfo = text::read("/proc/meminfo");
  const std::string budget = format_size(pager.stats().budget_bytes);
  if (!facts.ok() || !meminfo.ok()) {
    return {"memory limit",
            kMissing,
            std::string((facts.ok() ? meminfo.status() : facts.status()).message()),
            "the budget stays at " + budget + " when memory gets short",
            {"mount /proc and /sys/fs/cgroup"}};
  }
  const bool by_cgroup = facts->limit < text::keyed_number(*meminfo, "MemTotal").value_or(0) * kKiB;
  std::string origin = by_cgroup ? "by cgroup" : "of RAM";
  if (const auto writable = sys::writable_limit(); writable && writable->total == facts->limit) {
    origin = fmt::format("by {}", writable->setting);
  }
  return {"memory limit", kOk,
          fmt::format("{} {}, {} available; the budget is {}", format_size(facts->limit), origin,
                      format_size(facts->available), budget)};
}

Check check_map_count(const Pager& pager) {
  constexpr uint64_t kKernelsDefault = 65530;
  const Result<std::string> contents = text::read("/proc/sys/vm/max_map_count");
  const std::optional<uint64_t> limit = contents.ok() ? text::number(*contents) : std::nullopt;
  const std::string found = limit ? std::to_string(*limit) : "unknown";
  if (!pager.uses_signals()) return {"max_map_count", kOk, found + "; userfaultfd needs few maps"};
  if (limit.value_or(kKernelsDefault) >= kKernelsDefault) return {"max_map_count", kOk, found};
  return {"max_map_count",
          kMissing,
          found + ", below the kernel's default",
          "each run of resident pages is a mapping, and near the limit some have to be evicted",
          {"on the host: sysctl -w vm.max_map_count=1048576"}};
}

}  // namespace

Status check_round_trip(Pager& pager) { return round_trip(pager, Space::Depth::kPool); }

Checks check_running(Pager& pager, const Settings& settings) {
  Checks checks = check_spill(pager, settings);
  checks.push_back(check_system_calls(settings));
  checks.push_back(check_raw_calls(pager, settings));
  checks.push_back(check_limit(pager));
  checks.push_back(check_map_count(pager));
  return checks;
}

}  // namespace memx::tool
