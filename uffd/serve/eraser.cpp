#include "uffd/serve/eraser.h"

namespace memx {

void Eraser::erase(Lock& lock, Region& region, PageRange pages, Pins pins) {
  region.for_each_frame(pages, [&](Frame& frame, PageMask here) MEMX_LOCKED {
    here.full() ? FrameTable::wait_for_claim(lock, frame) : moves_.settle(lock, frame);
    table_.claim(frame);
    moves_.free_pages(lock, frame, here);
    accounts_.drop_blobs(frame, here);
    frame.erase(here);
    if (pins == Pins::kDrop) frame.unpin(here);
    sweep_.erased(frame, here);
    if (frame.present().none()) residency_.policy().forget(frame);
    table_.release(lock, frame);
  });
}

}  // namespace memx
