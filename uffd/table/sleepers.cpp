#include "uffd/table/sleepers.h"

#include <memory>

namespace memx {

void Sleepers::sleep(std::unique_lock<std::mutex>& held,
                     std::optional<std::chrono::nanoseconds> longest) {
  Sleeper self;
  self.next = first_;
  self.link = &first_;
  if (first_ != nullptr) first_->link = &self.next;
  *self.link = &self;
  // Also if the thread is cancelled in the wait.
  const auto leave = [](Sleeper* sleeper) {
    if (sleeper->link != nullptr) sleeper->leave();
  };
  const std::unique_ptr<Sleeper, decltype(leave)> at_the_end(&self);

  const auto is_woken = [&] { return self.link == nullptr; };
  if (longest) {
    self.woken.wait_for(held, *longest, is_woken);
  } else {
    self.woken.wait(held, is_woken);
  }
}

}  // namespace memx
