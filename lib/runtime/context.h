// A context's quota and accounts, and the handles that callers know contexts by.
#pragma once

#include <map>

#include "lib/include/memx_runtime.h"
#include "lib/runtime/working_set.h"

namespace memx::runtime {

/// What allocations add to their context's gauges.
struct Usage {
  uint64_t allocations = 0, bytes = 0;
  uint64_t tensors = 0, tensor_bytes = 0, weight_bytes = 0, kv_cache_bytes = 0;
  uint64_t hot_bytes = 0, no_compress_bytes = 0;
};

/// Thread-safe.
class Context {
 public:
  /// Handles are numbers that are never used twice, so a destroyed one is always recognised.
  static memx_runtime_context_t* create(std::string name);
  static Result<std::shared_ptr<Context>> find(const memx_runtime_context_t* handle);
  static Status destroy(const memx_runtime_context_t* handle);
  /// Oldest first.
  static std::map<const memx_runtime_context_t*, std::shared_ptr<Context>> all();

  explicit Context(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }
  WorkingSet& working_set() { return working_set_; }
  memx_runtime_context_stats_t stats() const;
  void set_quota(uint64_t bytes);

  /// Sets quota aside for an allocation that is being made, and that takes the place of `replaced`
  /// bytes. Returns the amount, for release().
  Result<uint64_t> reserve(uint64_t size, uint64_t replaced);
  /// Ends a reservation and changes the accounts in the same step.
  void release(uint64_t reserved, const Usage& removed, const Usage& added);
  void account(const Usage& removed, const Usage& added);
  void count_pressure_event();

 private:
  Status close();
  /// Needs mutex_.
  void apply(const Usage& removed, const Usage& added);

  const std::string name_;
  WorkingSet working_set_;

  /// Guards everything below. No other lock is taken under it.
  mutable std::mutex mutex_;
  memx_runtime_context_stats_t stats_{};
  uint64_t reservations_ = 0;
  uint64_t reserved_bytes_ = 0;
  bool closed_ = false;
};

}  // namespace memx::runtime
