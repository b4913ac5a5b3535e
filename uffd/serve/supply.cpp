#include "uffd/serve/supply.h"

#include <algorithm>

namespace memx {
namespace {

PageMask missing_in(const Frame& frame, PageMask pages) MEMX_LOCKED {
  return PageSources::only_in_file(frame, pages - frame.present());
}

/// Of experts that share a frame, most may never be chosen.
PageMask to_pack(const Frame& frame, PageMask needed) MEMX_LOCKED {
  if (frame.region.calls.has_choices()) return needed;
  return PageSources::only_in_file(frame, PageMask::all());
}

/// This thread's. Its calls may take turns among a few files, as with adapters.
CallOrder::Trail& trail_in(const Region& region) {
  struct Place {
    uint32_t region = 0;
    CallOrder::Trail trail;
  };
  thread_local constinit std::array<Place, 8> places{};
  Place& place = places.at(region.number() % places.size());
  if (place.region != region.number()) place = {region.number(), {}};
  return place.trail;
}

constexpr Need kDeliveryNeed{.buffer_size = Deliveries::kBufferSize, .want = Want::kReading};

}  // namespace

void Supply::note(const Call& call) {
  Region& region = call.region;
  const auto rhythm = region.calls.observe(trail_in(region), call.matrix, call.wanted.first);
  if (!region.calls.has_choices()) {
    if (rhythm) residency_.policy().note(*rhythm);
  } else if (call.wanted.first == call.matrix.first && !region.calls.is_chosen(call.matrix)) {
    residency_.chosen().use(region, call.matrix);
  }
  begin_product(region, call.wanted.first);
}

void Supply::expect(Lock& lock, Region& region, std::span<const PageRange> matrices, Node node) {
  const PageRange first = matrices.front();
  const bool is_first = !region.calls.has_choices();
  region.calls.choose(trail_in(region), matrices);
  size_t frames = 0;
  for (const PageRange matrix : matrices) {
    frames += divide_up(matrix.end(), kPagesPerFrame) - matrix.first / kPagesPerFrame;
  }
  residency_.note_choice(frames);
  begin_product(region, first.first);
  if (is_first) {
    residency_.chosen().add_model(region);
    allotment_.divide();
  }
  allotment_.refresh();
  for (const PageRange matrix : matrices) residency_.chosen().use(region, matrix);
  read_ahead(lock, {region, first, first, node}, first.first);
}

void Supply::begin_product(Region& region, uint64_t page) {
  region.resting = false;
  const bool is_first = region.product_frames == 0;
  residency_.expect_product(region.frame(page / kPagesPerFrame));
  if (is_first) allotment_.divide();
}

Result<Deliveries::Shared> Supply::await(Lock& lock, const Call& call) {
  Frame& frame = call.region.frame(call.wanted.first / kPagesPerFrame);
  Deliveries::Shared delivery;
  bool may_pack = true;
  for (std::optional<Time> denied_since;;) {
    if (frame.busy())
      table_.stall_call([&]() MEMX_LOCKED { FrameTable::wait_for_claim(lock, frame); });
    moves_.settle(lock, frame);
    const PageMask missing = missing_in(frame, PageMask::of(call.wanted, frame.index));
    if (missing.none()) return Deliveries::Shared();
    if (!delivery || !delivery->pages().has(missing.first())) {
      delivery = deliveries_.find(frame, missing.first());
    }
    if (delivery && delivery->arrived) return delivery;
    if (delivery) {
      table_.stall_call([&]() MEMX_LOCKED { deliveries_.wait(lock, *delivery); });
      continue;
    }

    residency_.note_product_lanes(deliveries_.count_in_use() + 1);
    allotment_.refresh();
    const bool is_favourite = residency_.chosen().has(call.region, call.matrix);
    const bool packs = may_pack && residency_.place_product(frame, is_favourite);
    (void)free_a_buffer();
    const Room room =
        reclaimer_.make_room(lock, packs ? Packer::need() : kDeliveryNeed, Urgency::kDemand);
    // Making room may have taken this frame's own place. A delivery needs less.
    if (packs && (room == Room::kNoneToSpare || !frame.packed())) may_pack = false;
    MEMX_TRY(reclaimer_.wait_to_retry(lock, room, denied_since));
    if (room != Room::kEnough) continue;

    // Other threads have the matrix's other rows.
    const PageMask pages = missing_in(frame, PageMask::of(call.matrix, frame.index));
    if (packs) {
      may_pack = false;
      has_packed_ = true;
      packer_.start(lock, frame, to_pack(frame, pages), call.node, false);
    } else {
      delivery = deliveries_.start(lock, frame, pages, call.node, false);
      delivery->wanted_at = plans_;
    }
    read_ahead(lock, call, call.wanted.first);
  }
}

void Supply::leased(Lock& lock, const Call& call, PageRange pages,
                    std::span<const Deliveries::Shared> shown) {
  bool has_moved_on = false;
  call.region.for_each_frame(pages, [&](Frame& frame, PageMask) MEMX_LOCKED {
    has_moved_on |= frame.use() != Frame::Use::kProduct && !frame.is_mixed();
    residency_.touch(frame);
  });
  for (const Deliveries::Shared& delivery : shown) {
    if (std::exchange(delivery->ahead, false)) ++counters_.read_ahead_hits;
    has_moved_on |= delivery->unseen == delivery->pages();
    delivery->unseen -= PageMask::of(pages, delivery->frame.index);
    has_moved_on |= delivery->unseen.none();
    delivery->wanted_at = plans_;
  }
  allotment_.refresh();
  if (has_moved_on) read_ahead(lock, call, pages.end());
  // Last, or read-ahead would take the room of resident frames that have lost their place by this.
  call.region.for_each_frame(
      pages, [&](Frame& frame, PageMask) MEMX_LOCKED { residency_.use_in_product(frame); });

  // Once all is packed the buffers have no use, and each worker has its own.
  const CallOrder& calls = call.region.calls;
  if (has_packed_ && calls.has_come_round() && !calls.has_choices() && packer_.under_way() == 0 &&
      residency_.product_shares().placed >= 1 && deliveries_.all().empty()) {
    has_packed_ = false;
    reclaimer_.free_spares(lock);
  }
}

std::vector<uint64_t> Supply::repack(Lock& lock, Region& region, PageRange pages, Node node) {
  if (region.product_frames == 0 || region.calls.has_choices()) return {};
  region.resting = false;
  region.seen_at = residency_.policy().now();
  allotment_.divide();
  const auto start = [&](Piece piece) MEMX_LOCKED {
    for (bool has_freed = false;;) {
      FrameTable::wait_for_claim(lock, *piece.frame);
      const Room room = bring_ahead(lock, piece, node);
      if (room == Room::kEnough) return true;
      if (room == Room::kTryAgain) continue;
      if (region.resting) return false;
      if (packer_.under_way() > 0 || deliveries_.any_under_way()) {
        lock.wait_for_memory();
        continue;
      }
      // The last frames need the room of the buffers that the others came through.
      if (std::exchange(has_freed, true)) return false;
      reclaimer_.free_spares(lock);
    }
  };
  std::vector<Piece> started;
  bool has_room = true;
  region.for_each_frame(pages, [&](Frame& frame, PageMask here) MEMX_LOCKED {
    if (!has_room || !frame.for_products()) return;
    const Piece piece{.frame = &frame, .pages = here, .is_guess = true};
    has_room = start(piece);
    if (has_room) started.push_back(piece);
  });

  std::vector<uint64_t> failed;
  for (const Piece& piece : started) {
    FrameTable::wait_for_claim(lock, *piece.frame);
    const PageMask missing = missing_in(*piece.frame, piece.pages);
    if (piece.frame->packed() && missing.any()) {
      failed.push_back(piece.frame->first_page() + missing.first());
    }
  }
  return failed;
}

std::vector<Supply::Piece> Supply::foresee(const Call& call, uint64_t page, size_t most) {
  Region& region = call.region;
  std::vector<Piece> pieces;
  const auto add = [&](Piece piece) MEMX_LOCKED {
    piece.pages = missing_in(*piece.frame, piece.pages);
    if (piece.pages.none()) return;
    // Matrices that share a frame share a read, unless only one of them is to stay.
    const auto same = std::ranges::find_if(pieces, [&](const Piece& other) {
      return other.frame == piece.frame && other.is_favourite == piece.is_favourite;
    });
    if (same == pieces.end()) return pieces.push_back(piece);
    if (!piece.is_guess) same->pages |= piece.pages;
  };

  // A miss that is further away than this walk costs little beside the frames before it.
  size_t walk_left = 256 + 4 * most;
  const auto walk = [&](PageRange pages, std::optional<PageRange> matrix) MEMX_LOCKED {
    const bool is_favourite = matrix && residency_.chosen().has(region, *matrix);
    for (uint64_t index = pages.first / kPagesPerFrame;
         pages.count > 0 && index * kPagesPerFrame < pages.end(); ++index) {
      if (pieces.size() == most || walk_left == 0) return false;
      --walk_left;
      add({&region.frame(index), PageMask::of(pages, index), !matrix, is_favourite});
    }
    return true;
  };

  if (!walk(call.matrix.from(page), call.matrix)) return pieces;
  PageRange last = call.matrix;
  while (const std::optional<PageRange> next = region.calls.after(last)) {
    if (next->first == call.matrix.first) {
      walk({next->first, call.wanted.first - next->first}, next);
      return pieces;
    }
    if (!walk(*next, next)) return pieces;
    last = *next;
  }
  // An image has its tensors in the order of the layers.
  if (!region.calls.has_come_round() && !region.calls.has_choices()) {
    const uint64_t left = left_after(region.image()->page_count(), last.end());
    walk({last.end(), std::min<uint64_t>(left, most * kPagesPerFrame)}, std::nullopt);
  }
  return pieces;
}

void Supply::read_ahead(Lock& lock, const Call& call, uint64_t page) {
  ++plans_;
  const size_t buffers = residency_.product_shares().buffers;
  const size_t depth = std::max<size_t>(buffers / call.region.calls.lanes(), 2);
  // The pieces beyond the depth only add their pages to earlier ones of the same frame.
  std::vector<Piece> pieces = foresee(call, page, 2 * depth);
  pieces.resize(std::min(pieces.size(), depth));
  // First, so that none of them is taken for a wrong guess.
  for (const Deliveries::Shared& delivery : deliveries_.all()) {
    for (const Piece& piece : pieces) {
      if (piece.frame != &delivery->frame || (piece.pages & delivery->pages()).none()) continue;
      delivery->unseen |= piece.pages & delivery->pages();
      delivery->wanted_at = plans_;
    }
  }
  for (const Piece& piece : pieces) {
    Room room = Room::kTryAgain;
    while (room == Room::kTryAgain) room = bring_ahead(lock, piece, call.node);
    if (room != Room::kEnough) return;
  }
}

Room Supply::bring_ahead(Lock& lock, Piece piece, Node node) {
  Frame& frame = *piece.frame;
  if (frame.region.resting) return Room::kNone;
  piece.pages = missing_in(frame, piece.pages);
  for (const Deliveries::Shared& delivery : deliveries_.all()) {
    if (&delivery->frame == &frame) piece.pages -= delivery->pages();
  }
  if (piece.pages.none() || frame.busy()) return Room::kEnough;
  if (piece.is_guess && frame.use() == Frame::Use::kPointer) return Room::kEnough;
  const bool packs = residency_.place_product(frame, piece.is_favourite);
  if (piece.is_guess && !packs) return Room::kEnough;
  if (!free_a_buffer()) return Room::kNone;

  const Room room =
      reclaimer_.make_room(lock, packs ? Packer::need() : kDeliveryNeed, Urgency::kSpeculative);
  if (room != Room::kEnough) return room;
  if (packs) {
    has_packed_ = true;
    packer_.start(lock, frame, to_pack(frame, piece.pages), node, true);
  } else {
    ++counters_.read_ahead_frames;
    deliveries_.start(lock, frame, piece.pages, node, true)->wanted_at = plans_;
  }
  return Room::kEnough;
}

bool Supply::free_a_buffer() {
  const size_t buffers = residency_.product_shares().buffers;
  // Several threads make plans, each for its own way.
  const uint64_t stale_before = left_after(plans_, 2 * buffers);
  while (deliveries_.all().size() + packer_.under_way() >= buffers) {
    if (!deliveries_.drop_one(stale_before)) return false;
  }
  return true;
}

}  // namespace memx
