#include "uffd/memory/chosen_pages.h"

namespace memx {

void ChosenPages::add_model(Region& model) {
  models_[model.number()] = &model;
  model.for_each_frame(model.all_pages(), [&](Frame& frame, PageMask) MEMX_LOCKED {
    if (frame.packed()) places_.forget(frame);
  });
}

void ChosenPages::remove_model(const Region& model) {
  models_.erase(model.number());
  favourites_.forget_model(model.number());
}

void ChosenPages::use(const Region& model, PageRange matrix) {
  if (models_.contains(model.number())) favourites_.use(model.number(), matrix);
}

bool ChosenPages::give_up(uint32_t model, PageRange matrix) {
  const Region& region = *models_.at(model);
  bool is_busy = false;
  region.for_each_frame(matrix, [&](Frame& frame, PageMask)
                                    MEMX_LOCKED { is_busy |= frame.packed() && frame.busy(); });
  if (is_busy) return false;
  region.for_each_frame(matrix, [&](Frame& frame, PageMask pages) MEMX_LOCKED {
    if (!frame.packed()) return;
    accounts_.drop_blobs(frame, pages & frame.cached());
    accounts_.refile(frame);
    if (frame.cached().none()) places_.forget(frame);
  });
  return true;
}

}  // namespace memx
