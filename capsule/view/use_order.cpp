#include "capsule/view/use_order.h"

#include <algorithm>
#include <numeric>

#include "capsule/layer_order.h"
#include "capsule/view/file_view.h"

namespace memx {
namespace {

/// 0 unless it is a stack, such as GGUF's "blk.0.ffn_up_exps.weight".
uint64_t experts_in(const Tensor& tensor) {
  const bool is_named_so = tensor.name.find("_exps") != std::string::npos ||
                           tensor.name.find("experts") != std::string::npos;
  if (!is_named_so || tensor.shape.size() != 3 || tensor.shape[0] < 2) return 0;
  return tensor.size / tensor.shape[0] >= kPageSize ? tensor.shape[0] : 0;
}

uint32_t frame_of(uint64_t page) { return static_cast<uint32_t>(page / kPagesPerFrame); }

}  // namespace

const UseOrder& UseOrder::of(const Image* image) {
  // Never destroyed, since faults are served during exit.
  static const auto* const as_they_lie = new UseOrder;
  const auto* view = dynamic_cast<const FileView*>(image);
  return view != nullptr ? view->use_order() : *as_they_lie;
}

UseOrder::UseOrder(std::span<const Tensor> tensors, uint64_t page_count) {
  if (tensors.empty()) return;
  const uint64_t end = round_up(page_count, kPagesPerFrame) * kPageSize;
  std::vector<std::string> keys(1);
  parts_.emplace_back().pages = PageRange::covering(0, std::max<uint64_t>(tensors[0].offset, 1));
  for (size_t at = 0; at < tensors.size(); ++at) {
    const Tensor& tensor = tensors[at];
    const uint64_t next = at + 1 < tensors.size() ? tensors[at + 1].offset : end;
    Part& part = parts_.emplace_back();
    part.offset = tensor.offset;
    part.size = tensor.size;
    part.pages = PageRange::covering(tensor.offset, next - tensor.offset);
    part.experts = experts_in(tensor);
    // The three stacks of a layer are used as its three plain matrices would be.
    std::string name = tensor.name;
    if (const size_t mark = name.find("_exps"); mark != name.npos) name.erase(mark, 5);
    keys.push_back(layer_order_key(name));
  }

  std::vector<size_t> in_use(parts_.size());
  std::iota(in_use.begin(), in_use.end(), size_t{0});
  std::ranges::sort(in_use, {},
                    [&](size_t at) { return std::pair(std::string_view(keys[at]), at); });
  again_.resize(end / kFrameSize);
  std::optional<size_t> last_stack;
  for (size_t turn = 0; turn < in_use.size(); ++turn) {
    const size_t at = in_use[turn];
    Part& part = parts_[at];
    part.turn = turn;
    if (part.experts == 0) {
      give_places(part);
      continue;
    }
    if (last_stack && parts_[*last_stack].experts == part.experts &&
        layer_of(tensors[*last_stack - 1].name) == layer_of(tensors[at - 1].name)) {
      parts_[*last_stack].next_stack = at;
    }
    last_stack = at;
  }

  // The header is not part of a pass.
  std::vector<bool> seen(again_.size());
  for (size_t place = parts_[0].pages.end() / kPagesPerFrame + 1; place < frames_.size(); ++place) {
    const uint32_t frame = frames_[place];
    if (frame == frames_[place - 1]) continue;
    again_[frame] = seen[frame];
    seen[frame] = true;
  }
}

void UseOrder::give_places(Part& part) {
  const uint32_t first = frame_of(part.pages.first);
  const uint64_t within = part.pages.first % kPagesPerFrame;
  const bool goes_on =
      !frames_.empty() && frames_.back() == first && within >= last_place_ % kPagesPerFrame;
  if (!goes_on) frames_.push_back(first);
  part.first_place = (frames_.size() - 1) * kPagesPerFrame + within;
  for (uint32_t frame = first + 1; frame <= frame_of(part.pages.end() - 1); ++frame) {
    frames_.push_back(frame);
  }
  last_place_ = part.first_place + part.pages.count - 1;
  if (part.size >= kPageSize) tensors_.push_back({part.first_place, part.pages.count});
}

// A page in which several tensors begin is first needed for the one that is used first.
const UseOrder::Part& UseOrder::part_at(uint64_t page) const {
  const auto first_page = [](const Part& part) { return part.pages.first; };
  const auto beginning = std::ranges::equal_range(parts_, page, {}, first_page);
  return beginning.empty() ? beginning.begin()[-1]
                           : *std::ranges::min_element(beginning, {}, &Part::turn);
}

uint64_t UseOrder::place_of(uint64_t page) const {
  if (!has_places()) return page;
  const Part& part = part_at(page);
  return part.first_place + (page - part.pages.first);
}

PageRange UseOrder::tensor_of(uint64_t page) const {
  const Part& part = part_at(page);
  return part.size >= kPageSize ? PageRange{part.first_place, part.pages.count} : PageRange();
}

bool UseOrder::is_in_expert(uint64_t page) const {
  return has_places() && part_at(page).experts > 0;
}

std::vector<uint32_t> UseOrder::rest_of_expert(uint64_t page) const {
  const Part* stack = &part_at(page);
  // By the page's end, since an expert's first page may also be the last of the one before.
  const uint64_t last_byte = (page + 1) * kPageSize - 1 - stack->offset;
  const uint64_t expert = std::min(last_byte / (stack->size / stack->experts), stack->experts - 1);
  std::vector<uint32_t> frames;
  for (; stack != nullptr; stack = stack->next_stack ? &parts_[*stack->next_stack] : nullptr) {
    const uint64_t size = stack->size / stack->experts;
    const PageRange pages = PageRange::covering(stack->offset + expert * size, size);
    for (uint32_t frame = frame_of(frames.empty() ? page : pages.first);
         frame <= frame_of(pages.end() - 1); ++frame) {
      frames.push_back(frame);
    }
  }
  return frames;
}

size_t UseOrder::footprint() const {
  return parts_.capacity() * sizeof(Part) + frames_.capacity() * sizeof(uint32_t) +
         tensors_.capacity() * sizeof(PageRange) + again_.capacity() / 8;
}

}  // namespace memx
