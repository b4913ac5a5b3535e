// Decides which call of the C library fails. calls.cpp asks before each one. All is thread-safe.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>

// Sanitizers replace the same functions, and use them themselves.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MEMX_CAN_INJECT 0
#else
#define MEMX_CAN_INJECT 1
#endif

namespace memx::test {

/// In place of an errno: the transfer moves only part of what was asked for.
inline constexpr int kShort = -1;

struct Call {
  enum class Kind { kOther, kAllocation, kTransfer };

  const char* name;
  /// What it is made to fail with, up to the first 0.
  std::array<int, 2> errors;
  /// The same, but memx has another way, so that no call of its own may fail.
  std::array<int, 2> harmless = {};
  Kind kind = Kind::kOther;
};

/// A call, and the return addresses that led to it.
struct Site {
  const Call* call = nullptr;
  std::array<void*, 8> callers{};

  friend auto operator<=>(const Site&, const Site&) = default;
};

struct Fault {
  /// Without callers, any site of the call.
  Site site;
  /// How many of the site's calls succeed first.
  uint32_t skip = 0;
  int error = 0;
  bool harmless = false;
  /// From then on the call fails at every site.
  bool lasting = false;
  /// Runs before the call, which then does not fail.
  std::function<void()> action = {};
};

/// What a case leaves for its supervisor, in memory that they share.
struct Ledger {
  struct Seen {
    Site site;
    uint32_t count;
  };

  std::atomic<bool> writing;
  std::array<Seen, 8192> seen;
  size_t seen_count;
  std::atomic<uint32_t> arrivals;
  std::atomic<bool> struck;
  std::atomic<uint32_t> refusals;
  std::atomic<bool> child_was_lost;
  /// What the process had when the scenario was over.
  size_t descriptors, threads;
};

/// MEMX_TEST_EXHAUSTIVE is set.
bool is_exhaustive();

/// Until the process ends. With a fault that has no call, every site is noted in the ledger.
void inject(const Fault& fault, Ledger& ledger);
const Fault& injected();
Ledger& ledger();

/// 0, or how the call is to fail.
int intercept(const Call& call);

/// Nothing fails in this process while one lives.
class Spared {
 public:
  Spared();
  Spared(const Spared&) = delete;
  ~Spared();
};

/// What has been mapped and not unmapped, other than by the C library for itself.
inline constinit std::atomic<int64_t> mapped_bytes = 0;
extern const Call kPoisonCall;

}  // namespace memx::test
