#include "uffd/memory/spill/loans.h"

namespace memx {

void Loans::note_taken(DiskExtent extent) {
  const auto index = static_cast<size_t>(extent);
  if (index >= taken_after_.size()) taken_after_.resize(index + 1);
  taken_after_[index] = forks_;
}

void Loans::before_fork() { loans_.push_back({++forks_, sys::Lifeline::create()}); }

void Loans::after_fork_in_parent() { loans_.back().lifeline.child_end = {}; }

sys::Descriptor Loans::child_end() { return std::move(loans_.back().lifeline.child_end); }

void Loans::add_dead(Pool::DeadSpace dead) {
  const uint64_t taken_after = taken_after_[dead.ranges.front().offset / kFrameSize];
  dead_.push_back({std::move(dead), taken_after, forks_});
}

std::vector<Pool::DeadSpace> Loans::take_returned() {
  std::erase_if(loans_, [](const Loan& loan) { return loan.lifeline.is_cut(); });
  const auto is_lent = [&](const Dead& dead) {
    return std::ranges::any_of(loans_, [&](const Loan& loan) {
      return dead.taken_after < loan.fork && loan.fork <= dead.died_after;
    });
  };
  std::vector<Pool::DeadSpace> returned;
  std::vector<Dead> lent;
  for (Dead& dead : dead_) {
    is_lent(dead) ? lent.push_back(std::move(dead)) : returned.push_back(std::move(dead.space));
  }
  dead_ = std::move(lent);
  return returned;
}

size_t Loans::dead_extents() const {
  return std::ranges::count_if(dead_,
                               [](const Dead& dead) { return dead.space.freed.has_value(); });
}

}  // namespace memx
