#include "gpu/feed/temporaries.h"

#include <algorithm>

#include "gpu/vbar.h"

namespace memx::gpu {

Temporaries::~Temporaries() {
  if (!clear().ok()) warn_if_failed(clear());
}

bool Temporaries::any_held() const {
  return std::ranges::any_of(by_address_, [](const auto& each) { return each.second.holds > 0; });
}

uint64_t Temporaries::capacity() const {
  uint64_t bytes = 0;
  for (const DeviceBuffer& arena : arenas_) bytes += arena.size();
  return bytes;
}

auto Temporaries::first_ending_after(cu::Address address) const
    -> std::map<cu::Address, Temporary>::const_iterator {
  const auto next = by_address_.upper_bound(address);
  if (next == by_address_.begin()) return next;
  const Temporary& previous = std::prev(next)->second;
  return previous.address + previous.size > address ? std::prev(next) : next;
}

std::optional<cu::Address> Temporaries::free_place(size_t arena, cu::Address from,
                                                   uint64_t size) const {
  const cu::Address end = arenas_[arena].address() + arenas_[arena].size();
  for (auto other = first_ending_after(from); from + size <= end; ++other) {
    if (other == by_address_.end() || other->first >= from + size) return from;
    if (other->second.holds > 0) from = other->first + other->second.size;
  }
  return std::nullopt;
}

void Temporaries::forget(Temporary& temporary) {
  if (temporary.tensor) by_tensor_[*std::exchange(temporary.tensor, std::nullopt)] = nullptr;
  if (temporary.arrival) temporary.uses.push_back(std::exchange(temporary.arrival, nullptr));
}

auto Temporaries::find_or_place(size_t tensor, uint64_t size) -> Temporary* {
  if (by_tensor_[tensor] != nullptr || arenas_.empty()) return by_tensor_[tensor];
  size = round_up(size, kTensorAlignment);
  size_t arena = arena_;
  std::optional<cu::Address> place = free_place(arena, cursor_, size);
  for (size_t tried = 0; !place && tried < arenas_.size(); ++tried) {
    arena = (arena + 1) % arenas_.size();
    place = free_place(arena, arenas_[arena].address(), size);
  }
  if (!place) return nullptr;
  arena_ = arena;
  cursor_ = *place + size;

  Temporary fresh{*place, size, tensor};
  for (auto next = first_ending_after(*place);
       next != by_address_.end() && next->first < cursor_;) {
    Temporary old = std::move(by_address_.extract(next++).mapped());
    forget(old);
    for (const Fence& use : old.uses) {
      if (std::ranges::find(fresh.uses, use) == fresh.uses.end()) fresh.uses.push_back(use);
    }
    // What sticks out at either end keeps its fences, for whoever takes it later.
    const auto keep_rest = [&](cu::Address from, cu::Address to) {
      if (from < to) by_address_.emplace(from, Temporary{from, to - from, {}, {}, old.uses});
    };
    keep_rest(old.address, *place);
    keep_rest(cursor_, old.address + old.size);
  }
  return by_tensor_[tensor] = &by_address_.emplace(*place, std::move(fresh)).first->second;
}

void Temporaries::add_use(Temporary& temporary, Fence fence) {
  constexpr size_t kFewUses = 8;
  if (temporary.uses.size() >= kFewUses) {
    std::erase_if(temporary.uses, [](const Fence& use) {
      const Result<bool> reached = use->reached();
      return reached.ok() && *reached;
    });
  }
  temporary.uses.push_back(std::move(fence));
}

Status Temporaries::add_arena(uint64_t bytes, bool prefetched) {
  // Twice the size lets a transfer run during a computation, and three times evens out their
  // lengths. But the memory would otherwise hold tensors that need no transfer at all.
  const uint64_t budget = device_.vram().snapshot().budget_bytes;
  uint64_t times = 1;
  if (prefetched && 2 * bytes <= budget / 2) times = 3 * bytes <= budget / 8 ? 3 : 2;
  Result<DeviceBuffer> arena = device_.vram().allocate(times * bytes);
  while (arena.status().code() == ENOMEM && --times > 0) {
    arena = device_.vram().allocate(times * bytes);
  }
  MEMX_TRY(arena.status().in("make a temporary for tensors that do not fit"));
  arenas_.push_back(*std::move(arena));
  sized_for_ = std::max(sized_for_, bytes);
  return {};
}

Status Temporaries::make_room(uint64_t bytes, bool prefetched) {
  if (is_outgrown_by(bytes)) MEMX_TRY(clear());
  // The caller's tensors might lie scattered, and be in each other's way.
  for (auto& [address, temporary] : by_address_) {
    if (temporary.holds == 0) forget(temporary);
  }
  for (size_t arena = 0;; ++arena) {
    if (arena == arenas_.size()) MEMX_TRY(add_arena(bytes, prefetched));
    if (const auto place = free_place(arena, arenas_[arena].address(), bytes)) {
      arena_ = arena;
      cursor_ = *place;
      return {};
    }
  }
}

Status Temporaries::clear() {
  for (auto& [address, temporary] : by_address_) {
    forget(temporary);
    for (const Fence& use : temporary.uses) MEMX_TRY(use->synchronize());
  }
  by_address_.clear();
  arenas_.clear();
  sized_for_ = 0;
  return {};
}

}  // namespace memx::gpu
