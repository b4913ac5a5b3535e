// The pool's copies of models whose matrices are chosen: it applies what Favourites decides.
#pragma once

#include "uffd/memory/accounts.h"
#include "uffd/policy/favourites.h"

namespace memx {

class ChosenPages final : private Favourites::Listener {
 public:
  ChosenPages(Accounts& accounts, KeepPolicy& places) : accounts_(accounts), places_(places) {}

  /// It has made its first choice. What it has packed by whole frames is dropped.
  void add_model(Region& model) MEMX_LOCKED;
  /// Takes any model.
  void remove_model(const Region& model) MEMX_LOCKED;

  void set_capacity(uint64_t pages) MEMX_LOCKED { favourites_.set_capacity(pages); }
  uint64_t pages() const MEMX_LOCKED { return favourites_.pages(); }
  void use(const Region& model, PageRange matrix) MEMX_LOCKED;
  bool has(const Region& model, PageRange matrix) const MEMX_LOCKED {
    return favourites_.has(model.number(), matrix);
  }

 private:
  bool give_up(uint32_t model, PageRange matrix) MEMX_LOCKED override;

  Accounts& accounts_;
  KeepPolicy& places_;
  Favourites favourites_ MEMX_GUARDED{*this};
  std::map<uint32_t, Region*> models_ MEMX_GUARDED;
};

}  // namespace memx
