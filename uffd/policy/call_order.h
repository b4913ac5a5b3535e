// The order in which a model's matrices are multiplied.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "core/units.h"
#include "uffd/policy/rhythm.h"

namespace memx {

/// Unlike the use of a pointer, every call is seen, so each matrix need only remember the next.
/// A matrix is known by its first page. Makes no system calls and reads no clock. Not thread-safe.
class CallOrder {
 public:
  /// What is known of one thread.
  struct Trail {
    std::optional<uint64_t> matrix;
    uint64_t page = 0;
    /// The latest matrix that was not chosen.
    std::optional<uint64_t> regular;
  };

  /// The thread reads the matrix from `page` on. Says how that compares with what was foreseen.
  std::optional<Rhythm> observe(Trail& trail, PageRange matrix, uint64_t page);

  /// The thread has chosen these among others, as experts are chosen, and reads them next. They
  /// are a detour: the order of the other matrices is learned as if they were not there.
  void choose(const Trail& trail, std::span<const PageRange> matrices);
  bool has_choices() const { return has_choices_; }
  bool is_chosen(PageRange matrix) const {
    const auto found = matrices_.find(matrix.first);
    return found != matrices_.end() && found->second.is_chosen;
  }

  /// The next matrix, unless that changes from time to time, as after a choice of experts.
  std::optional<PageRange> after(PageRange matrix) const;
  /// The threads that shared the rows of the latest matrix.
  size_t lanes() const { return lanes_; }
  /// Whether the calls have begun to repeat, so that the matrices in use are mostly known.
  bool has_come_round() const { return has_come_round_; }
  /// A node of the map, with the allocator's header, for each matrix. With choices, also the two
  /// that Favourites has for it.
  uint64_t footprint() const { return matrices_.size() * (has_choices_ ? 256 : 96); }

 private:
  struct Matrix {
    uint64_t page_count = 0;
    std::optional<uint64_t> next;
    /// How often `next` must still be right to be trusted.
    uint8_t doubt = 0;
    bool is_chosen = false;
  };

  std::optional<Rhythm> learn(std::optional<uint64_t> before, uint64_t matrix);
  void count_entrant(uint64_t matrix, bool again);

  std::map<uint64_t, Matrix> matrices_;
  std::optional<uint64_t> first_, latest_;
  size_t entrants_ = 1;
  size_t lanes_ = 1;
  bool has_come_round_ = false;
  bool has_choices_ = false;
};

}  // namespace memx
