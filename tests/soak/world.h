// The memory and the files that the soak's workers share.
#pragma once

#include <optional>

#include "core/sys/descriptor.h"
#include "tests/soak/block.h"
#include "tests/soak/ledger.h"
#include "tests/soak/neighbours.h"
#include "tests/support/scratch_dir.h"

namespace memx::soak {

/// The most that one operation writes, holds or copies.
inline constexpr size_t kLongestRange = 5 * kMiB;

/// Workers share it by claiming blocks. Its own calls are for when no worker runs.
struct World {
  /// Starts memx. Throws a Refusal if this machine lacks the back end.
  explicit World(Random& random);

  void compare_all(Pulse& pulse, const char* activity) const;

  /// Moves all that memx has to disk.
  void put_to_sleep() const;

  /// Reports an error if memx then still has memory or disk in use.
  void free_all() const;

  test::ScratchDir dir;
  /// What is written: weights, noise, zeros, text and a slow ramp, side by side.
  std::vector<std::byte> palette;
  sys::Descriptor palette_file;
  std::vector<std::byte> weights;
  /// One for each worker. malloc would keep an amount of freed ones that looks like drift.
  std::vector<std::vector<std::byte>> buffers{kWorkers, std::vector<std::byte>(kLongestRange)};

  std::optional<Neighbours> neighbours;

  memx_runtime_context_t* context = nullptr;
  /// Read-only, so any number of workers use it without a claim.
  std::unique_ptr<Block> shared_model;
  std::vector<std::unique_ptr<Block>> blocks;

  /// How many forks lie between the first process and this one.
  size_t generation = 0;
  std::atomic<bool> has_child;
};

memx_counters_t counters();

}  // namespace memx::soak
