#include "core/clock.h"

#include <algorithm>

namespace memx {
namespace {

class SteadyClock final : public Clock {
 public:
  Time now() const override { return std::chrono::steady_clock::now(); }

  std::chrono::milliseconds timeout_until(Time due) override {
    if (due == Time::max()) return std::chrono::milliseconds(-1);
    return std::chrono::ceil<std::chrono::milliseconds>(std::max(due - now(), Duration::zero()));
  }
};

constinit SteadyClock steady_clock;

}  // namespace

Clock& Clock::steady() { return steady_clock; }

}  // namespace memx
