#include "lib/preload/places.h"

#include <algorithm>

#include "lib/preload/models.h"

namespace memx::preload {
namespace {

bool is_name_of_weights(std::string_view path) {
  return path.ends_with(".gguf") || path.ends_with(".safetensors");
}

/// Takes off the "-00002-of-00005" of a split model's part.
std::string_view without_part(std::string_view stem) {
  constexpr std::string_view kForm = "-#####-of-#####";
  const auto fits = [](char form, char letter) {
    return form == '#' ? letter >= '0' && letter <= '9' : letter == form;
  };
  if (stem.size() > kForm.size() &&
      std::equal(kForm.begin(), kForm.end(), stem.end() - kForm.size(), fits)) {
    stem.remove_suffix(kForm.size());
  }
  return stem;
}

}  // namespace

bool may_lead_to_capsule(const char* path, int error) {
  if (path == nullptr || InsideMemx::now()) return false;
  if (error == 0) return is_name_of_capsule(path);
  return error == ENOTDIR || (error == ENOENT && is_name_of_weights(path));
}

/// Leaves the joined path in `capsule_`.
bool PlaceFinder::is_file(std::string_view start, std::string_view end) {
  if (start.size() + end.size() >= capsule_.size()) return false;
  *std::ranges::copy(end, std::ranges::copy(start, capsule_.data()).out).out = '\0';
  struct stat facts{};
  return libc().fstatat(place_.folder, capsule_.data(), &facts, 0) == 0 && S_ISREG(facts.st_mode);
}

const Place* PlaceFinder::find_above(std::string_view path) {
  for (size_t end = 1; end <= path.size(); ++end) {
    if (end < path.size() && path[end] != '/') continue;
    const std::string_view start(path.begin(), path.begin() + end);
    if (is_name_of_capsule(start) && is_file(start)) {
      place_.inside = path.data() + end;
      return &place_;
    }
  }
  return nullptr;
}

const Place* PlaceFinder::find_beside(std::string_view path) {
  const std::string_view stem(path.begin(), path.begin() + path.rfind('.'));
  place_.inside = path.data() + (path.rfind('/') + 1);
  place_.is_beside = true;
  const bool found =
      is_file(stem, run::kCapsuleSuffix) || is_file(without_part(stem), run::kCapsuleSuffix);
  return found ? &place_ : nullptr;
}

const Place* PlaceFinder::find(int folder, const char* path, int error) {
  const InsideMemx inside;
  place_ = {.folder = folder, .capsule = capsule_.data(), .inside = "", .is_beside = false};
  const Place* place = error == ENOENT ? find_beside(path) : find_above(path);
  // Such a program means the capsule itself.
  return place != nullptr && program_uses_memx() ? nullptr : place;
}

}  // namespace memx::preload
