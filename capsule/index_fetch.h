#pragma once

#include <atomic>

#include "core/io/io_engine.h"

namespace memx {

/// Brings parts of an index into memory without blocking, and keeps them there while it lives. One
/// thread gives it to Image::fetch_index() and then calls is_complete(). It must live, and so must
/// the image, until that returns true or `ready` is called.
class IndexFetch {
 public:
  /// `ready` runs on the thread that ends the last read, also if that failed, and must be brief.
  IndexFetch(IoEngine& engine, std::function<void()> ready)
      : engine_(engine), ready_(std::move(ready)) {}

  /// True if all is there already. `ready` is then never called.
  bool is_complete() {
    if (--missing_ > 0) return false;
    ready_ = nullptr;
    return true;
  }

  // These are for the index.

  IoEngine& engine() const { return engine_; }
  void keep(std::shared_ptr<const void> part) { kept_.push_back(std::move(part)); }
  void expect_part() { ++missing_; }
  void part_arrived() {
    if (--missing_ == 0) std::exchange(ready_, nullptr)();
  }

 private:
  IoEngine& engine_;
  std::function<void()> ready_;
  std::vector<std::shared_ptr<const void>> kept_;
  /// One more until is_complete().
  std::atomic<size_t> missing_ = 1;
};

}  // namespace memx
