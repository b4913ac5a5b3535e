// Managed memory of each kind, with a plain copy of what it should hold.
#pragma once

#include <memx.h>
#include <memx_runtime.h>

#include <atomic>
#include <functional>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/units.h"

namespace memx::soak {

using Random = std::mt19937_64;

struct Range {
  size_t offset = 0;
  size_t size = 0;
};

struct Refusal : std::runtime_error {
  Refusal(int error, const std::string& message) : runtime_error(message), code(error) {}
  int code;
};

/// Throws a Refusal, with memx's message, unless `error` is 0.
void require(int error, const char* call);
/// Throws, with errno, unless a system call `succeeded`.
void require_system(bool succeeded, const char* call);

/// Const calls are thread-safe; the others need the block to themselves. A fork may come at any
/// moment, so those record what they are changing, for settle_after_fork().
class Block {
 public:
  Block(const Block&) = delete;
  virtual ~Block() = default;

  bool try_claim() { return !claimed_.exchange(true); }
  void unclaim() { claimed_ = false; }

  bool is_live() const { return data_ != nullptr; }
  Range whole() const { return {0, size_}; }
  std::byte* at(Range range) const { return data_ + range.offset; }

  /// Frees the memory, if any, and gets new.
  void renew(Random& random);
  /// Keeps the bytes that fit.
  void resize(Random& random);
  void free();

  /// Calls `store` to put `bytes` at the address that it is given.
  void write(size_t offset, Bytes bytes, const std::function<void(std::byte*)>& store);

  /// Reports a mismatch unless `found` is what the range should hold.
  void compare(Range range, const std::byte* found, const char* activity) const;
  void compare_whole(const char* activity) const {
    if (is_live()) compare(whole(), data_, activity);
  }

  /// In a child: takes over from the thread, now gone, that was using the block.
  void settle_after_fork();

  /// These two give an errno.
  virtual int hold(Range range) const = 0;
  virtual int release(Range range) const = 0;
  virtual void copy(Range range, std::byte* out) const = 0;
  virtual void prefetch(Range range) const = 0;
  virtual void sleep(Range range, uint32_t depth) const = 0;
  virtual void wake(Range range) const = 0;
  virtual void set_flags(Range, uint32_t) const {}
  virtual bool is_anonymous() const { return false; }

 protected:
  /// The shadow never grows or shrinks, so that it has no part in the drift of the process's size.
  Block(const char* kind, size_t capacity) : shadow(capacity), kind_(kind) {}

  /// These leave the shadow equal to what they return.
  virtual MutableBytes obtain(Random& random) = 0;
  virtual MutableBytes reallocate(MutableBytes memory, Random&) { return memory; }
  virtual void dispose(MutableBytes memory) = 0;

  std::vector<std::byte> shadow;

 private:
  void replace(const std::function<MutableBytes(MutableBytes)>& change);

  const char* kind_;
  std::atomic<bool> claimed_;
  /// Null also while it is being replaced.
  std::atomic<std::byte*> data_;
  size_t size_ = 0;
  /// The part that may differ from the shadow, because a write is under way.
  std::atomic<size_t> unsettled_offset_;
  std::atomic<size_t> unsettled_size_;
};

/// An allocation of memx_runtime.h, of up to `capacity` bytes.
std::unique_ptr<Block> heap_block(memx_runtime_context_t* context, size_t capacity);

/// A model's one tensor, "weights". Each renewal opens one of the files. `original` must outlive
/// it.
std::unique_ptr<Block> model_block(std::vector<std::string> paths, Bytes original, uint32_t flags);

}  // namespace memx::soak
