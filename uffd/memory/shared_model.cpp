#include "uffd/memory/shared_model.h"

#include <atomic>

namespace memx {

SharedModel::Chunk SharedModel::checked(Chunk chunk, uint64_t page_count) const {
  const bool fits =
      chunk && chunk->label.page_count == page_count && provenance_.accept(chunk->label.note());
  return fits ? std::move(chunk) : nullptr;
}

SharedModel::Chunk SharedModel::find(Form form, PageRange pages) const {
  return checked(commons_->find(form, pages.first), pages.count);
}

SharedModel::Chunk SharedModel::offer(Form form, uint64_t first_page,
                                      std::span<const EncodedPage> contents, Node node) const {
  const auto evidence = provenance_.evidence({first_page, contents.size()});
  if (!evidence) return nullptr;
  // Interleaving counts huge pages here. Only some frames begin one, so theirs could skip a node.
  static constinit std::atomic<uint64_t> placed = 0;
  const auto place = [&](MutableBytes huge_page) {
    numa_.place(huge_page, numa_.home_of(placed++, node));
  };
  return checked(commons_->offer(form, first_page, contents, *evidence, place), contents.size());
}

std::pair<SharedModel::Chunk, uint64_t> SharedModel::find_around(PageRange pages) const {
  for (uint64_t first = round_down(pages.first, kPagesPerFrame);; first = pages.first) {
    for (const Form form : {Form::kPacked, Form::kPlain, Form::kDense}) {
      Chunk chunk = commons_->find(form, first);
      if (chunk && first + chunk->label.page_count >= pages.end() &&
          provenance_.accept(chunk->label.note())) {
        return {std::move(chunk), first};
      }
    }
    if (first == pages.first) return {};
  }
}

}  // namespace memx
