// Which matrices stay in the pool, of models whose matrices are chosen, as experts are.
#pragma once

#include <map>
#include <set>

#include "core/units.h"

namespace memx {

/// A frame may hold several experts, of which one is popular and the others hardly ever chosen. So
/// whole matrices compete, by how often they have been used lately.
///
/// Makes no system calls and reads no clock. Not thread-safe.
class Favourites {
 public:
  /// A model's number, and the matrix's first page.
  using Key = std::pair<uint32_t, uint64_t>;

  class Listener {
   public:
    virtual ~Listener() = default;
    /// Drops the matrix from the pool, or returns false if that cannot be done now. Must not call
    /// the policy.
    virtual bool give_up(uint32_t model, PageRange matrix) = 0;
  };

  explicit Favourites(Listener& listener) : listener_(listener) {}

  /// The least used leave at once if there are too many.
  void set_capacity(uint64_t pages);
  /// The matrix is about to be read, and may take the place of others.
  void use(uint32_t model, PageRange matrix);
  bool has(uint32_t model, PageRange matrix) const;
  void forget_model(uint32_t model);

  uint64_t pages() const { return pages_; }

 private:
  struct Matrix {
    uint64_t page_count = 0;
    /// The sum of the weights of its uses.
    double score = 0;
    bool is_kept = false;
  };

  void keep(const Key& key, Matrix& matrix);
  void unkeep(const Key& key, Matrix& matrix);
  /// Gives up matrices with a score under `limit` until `pages` are free, if that can be done.
  bool make_room(uint64_t pages, double limit);
  void age();

  Listener& listener_;
  std::map<Key, Matrix> matrices_;
  std::set<std::pair<double, Key>> kept_;
  uint64_t capacity_ = 0;
  /// The sum over kept_.
  uint64_t pages_ = 0;
  /// Of the next use. It grows, which ages all scores at once.
  double weight_ = 1;
};

}  // namespace memx
