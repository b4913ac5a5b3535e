#include "lib/watch/listed_model.h"

#include <map>
#include <mutex>

#include "lib/process.h"

namespace memx {
namespace {

struct List {
  struct Entry {
    const Space* space;
    ListedModel::Facts facts;
  };

  /// Taken before the pager's.
  std::mutex mutex;
  std::map<uint64_t, Entry> entries;
  uint64_t last_id = 0;
};

// Never destroyed: models are closed during exit.
List& list() {
  static auto* const the_list = new List;
  return *the_list;
}

}  // namespace

ListedModel::ListedModel(const Space& space, const Image& image) {
  uint64_t plain_bytes = 0;
  for (const Tensor& tensor : image.tensors()) plain_bytes += tensor.size;
  if (image.tensors().empty()) plain_bytes = image.page_count() * kPageSize;
  const double stored_share = static_cast<double>(image.stored_bytes()) /
                              static_cast<double>(std::max<uint64_t>(plain_bytes, 1));
  const std::lock_guard lock(list().mutex);
  id_ = ++list().last_id;
  list().entries.emplace(
      id_, List::Entry{&space, {id_, image.path(), image.page_count(), stored_share}});
}

ListedModel::~ListedModel() {
  const std::lock_guard lock(list().mutex);
  list().entries.erase(id_);
}

std::vector<ListedModel::Facts> ListedModel::all() {
  // A forked child that has lost its pager never closes them, and may not ask about their pages.
  if (pager_is_lost()) return {};
  const std::lock_guard lock(list().mutex);
  std::vector<Facts> models;
  models.reserve(list().entries.size());
  for (const auto& [id, entry] : list().entries) models.push_back(entry.facts);
  return models;
}

std::optional<Census> ListedModel::census(uint64_t id, PageRange pages) {
  const std::lock_guard lock(list().mutex);
  const auto found = list().entries.find(id);
  if (found == list().entries.end()) return std::nullopt;
  return found->second.space->census(pages);
}

}  // namespace memx
