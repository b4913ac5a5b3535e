#include "tests/faults/steps.h"

#include <fmt/core.h>
#include <memx_runtime.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "core/text.h"
#include "core/watch/block.h"

namespace memx::test {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kArenaSize = 64 * kFrameSize;

bool contains(std::string_view text, std::string_view words) {
  return text.find(words) != std::string_view::npos;
}

/// Less those that the pager can do without, opens when it can, and then keeps.
size_t count_descriptors() {
  size_t count = 0;
  size_t spill_files = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const std::string target = fs::read_symlink(entry, closed);
    if (contains(target, "/spill/") ? ++spill_files > 1 : !contains(target, "pressure")) ++count;
  }
  return count;
}

size_t count_threads() {
  constexpr size_t kMostPreadThreads = 64;
  size_t count = 0;
  size_t pread_threads = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/task")) {
    const Result<std::string> name = text::read(entry.path() / "comm");
    // The kernel's own workers for a ring come and go.
    if (!name.ok() || name->starts_with("iou-")) continue;
    if (*name != "memx-pread\n" || ++pread_threads > kMostPreadThreads) ++count;
  }
  return count;
}

std::string what_is_left(bool pager_is_running) {
  if (pager_is_running) {
    require(memx_runtime_init() == 0 && memx_runtime_trim(0, nullptr) == 0,
            "the runtime does not start again", memx_last_error());
    memx_runtime_shutdown();
  }
  memx_counters_t now{};
  now.struct_size = sizeof now;
  require(memx_get_counters(&now) == 0, "no counters", memx_last_error());
  // The pool keeps a few bytes of empty tables, the pager its first arena of frames, and the
  // process its block for memx-top.
  const uint64_t mapped = mapped_bytes;
  const uint64_t beyond_arena = mapped < kArenaSize ? mapped : mapped - kArenaSize;
  const bool charged = now.managed_bytes + now.held_bytes + now.spilled_bytes > 0 ||
                       now.used_bytes > now.bookkeeping_bytes || now.bookkeeping_bytes > 512;
  if (charged || (beyond_arena != 0 && beyond_arena != watch::kBlockSize)) {
    return fmt::format(
        "{} managed, {} held, {} spilled, {} resident, {} pool, {} buffers, {} records, {} mapped",
        now.managed_bytes, now.held_bytes, now.spilled_bytes, now.resident_bytes, now.pool_bytes,
        now.buffer_bytes, now.bookkeeping_bytes, mapped);
  }
  const size_t descriptors = count_descriptors();
  const size_t threads = count_threads();
  Ledger& book = ledger();
  if (injected().site.call == nullptr) {
    book.descriptors = descriptors;
    book.threads = threads;
  }
  if (descriptors <= book.descriptors && threads <= book.threads) return {};
  return fmt::format("{} descriptors and {} threads, against {} and {} without the fault",
                     descriptors, threads, book.descriptors, book.threads);
}

}  // namespace

void require(bool condition, std::string_view what, std::string_view detail) {
  if (condition) return;
  const Spared spared;
  fmt::print(stderr, "{}: {}\n", what, detail);
  ::_exit(1);
}

bool names_error(std::string_view message, int error) {
  if (contains(message, std::strerror(error))) return true;
  if (error == EMFILE) return contains(message, "too many open files");
  // pthread_create() reports a lack of memory as EAGAIN.
  return error == ENOMEM &&
         (contains(message, "out of memory") || contains(message, "cannot start thread"));
}

void require_named(int code, std::string_view message) {
  const Fault& fault = injected();
  ++ledger().refusals;
  require(ledger().struck && !fault.harmless, "a call failed for no good reason", message);
  require(code > 0 && names_error(message, fault.error), "the error does not name its cause",
          message);
}

void attempt_call(const std::function<int()>& step) {
  const int code = step();
  if (code == 0) return;
  const Spared spared;
  require_named(code, memx_last_error());
  const int again = step();
  require(again == 0, "a call that had failed did not recover", memx_last_error());
}

void* attempt_pointer_call(const std::function<void*()>& step) {
  void* data = nullptr;
  attempt([&] {
    data = step();
    return data == nullptr ? errno : 0;
  });
  return data;
}

void take_stock(bool pager_is_running) {
  memx_runtime_shutdown();
  const Spared spared;
  // Background work may still hold a buffer or have a file open.
  constexpr int kLooks = 300;
  std::string left = what_is_left(pager_is_running);
  for (int look = 0; look < kLooks && !left.empty(); ++look) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    left = what_is_left(pager_is_running);
  }
  require(left.empty(), "a leak", left);
}

}  // namespace memx::test
