#include "capsule/source/link_bounds.h"

#include <algorithm>

namespace memx {
namespace {

namespace fs = std::filesystem;

Result<fs::path> without_links(const std::string& location) {
  std::error_code error;
  fs::path path = fs::canonical(location, error);
  if (error) return system_failure(error.value(), "cannot follow its links").in(location);
  return path;
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

Result<LinkBounds> LinkBounds::of(const std::string& folder) {
  MEMX_ASSIGN(const fs::path given, without_links(folder));
  LinkBounds bounds;
  bounds.folders_.push_back(given);
  for (fs::path entry = given; entry.has_relative_path(); entry = entry.parent_path()) {
    if (!entry.filename().native().starts_with("models--")) continue;
    if (entry != given && !is_inside(given, entry / "snapshots")) continue;
    bounds.folders_.push_back(entry);
    const fs::path shared = entry.parent_path() / "blobs";
    std::error_code absent;
    if (fs::exists(shared / ".huggingface-shared-blobs", absent)) bounds.folders_.push_back(shared);
    break;
  }
  return bounds;
}

Result<std::optional<std::string>> LinkBounds::escape_of(const std::string& location) const {
  MEMX_ASSIGN(const fs::path target, without_links(location));
  const auto holds_it = [&](const fs::path& folder) { return is_inside(target, folder); };
  if (std::ranges::any_of(folders_, holds_it)) return std::nullopt;
  return target.native();
}

}  // namespace memx
