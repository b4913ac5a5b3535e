#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>

#include "core/text.h"

namespace memx::test {

/// A thread whose `body` has gone to sleep by the time that this is constructed.
class SleepingThread {
 public:
  explicit SleepingThread(const std::function<void()>& body)
      : thread_([this, body] {
          id_ = ::gettid();
          body();
        }) {
    // Several looks, since it may sleep for a moment on its way there.
    for (int looks = 0; looks < 3; std::this_thread::sleep_for(std::chrono::microseconds(300))) {
      looks = id_ != 0 && status().find("(sleeping)") != std::string::npos ? looks + 1 : 0;
    }
  }

  pid_t id() const { return id_; }
  /// How often it has gone to sleep, which counts a needless waking too.
  uint64_t sleeps() const {
    return text::keyed_number(status(), "voluntary_ctxt_switches").value_or(0);
  }
  void join() { thread_.join(); }

 private:
  std::string status() const {
    Result<std::string> lines = text::read(fmt::format("/proc/self/task/{}/status", id()));
    if (!lines.ok()) throw std::runtime_error("the thread has ended, and was meant to sleep");
    return *std::move(lines);
  }

  std::atomic<pid_t> id_ = 0;
  std::jthread thread_;
};

}  // namespace memx::test
