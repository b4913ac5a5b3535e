#include "core/host/cgroups.h"

#include <algorithm>
#include <charconv>

#include "core/text.h"

namespace memx {
namespace {

enum class Version { kV1, kV2 };

struct Mount {
  /// The group that appears at `point`.
  std::string group;
  std::string point;
};

bool lists(const std::vector<std::string_view>& words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

// mountinfo writes a space as \040.
std::string unescape(std::string_view field) {
  std::string plain;
  while (!field.empty()) {
    auto letter = static_cast<unsigned char>(field.front());
    const bool escaped = letter == '\\' && field.size() >= 4;
    if (escaped) std::from_chars(field.data() + 1, field.data() + 4, letter, 8);
    plain += static_cast<char>(letter);
    field.remove_prefix(escaped ? 4 : 1);
  }
  return plain;
}

// A line is "id parent device group point options [tags] - type source options".
std::vector<Mount> mounts_of(Version version, std::string_view controller,
                             std::string_view mountinfo) {
  std::vector<Mount> mounts;
  for (const std::string_view line : text::split(mountinfo, "\n")) {
    const std::vector<std::string_view> fields = text::split(line, " ");
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 3) continue;
    const bool wanted =
        version == Version::kV2
            ? dash[1] == "cgroup2"
            : dash[1] == "cgroup" && lists(text::split(fields.back(), ","), controller);
    if (!wanted) continue;
    Mount mount{unescape(fields[3]), unescape(fields[4])};
    // A later mount hides an earlier one at the same point.
    std::erase_if(mounts, [&](const Mount& earlier) { return earlier.point == mount.point; });
    mounts.push_back(std::move(mount));
  }
  return mounts;
}

// A line is "id:controllers:group", and the group may contain colons.
std::optional<std::string_view> own_group(Version version, std::string_view controller,
                                          std::string_view memberships) {
  for (const std::string_view line : text::split(memberships, "\n")) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const auto controllers = text::split(line.substr(first + 1, second - first - 1), ",");
    if (version == Version::kV2 ? controllers.empty() : lists(controllers, controller)) {
      return line.substr(second + 1);
    }
  }
  return std::nullopt;
}

/// From `group` up to the mount point; none if the mount does not show that group.
std::vector<std::string> lineage(std::string_view group, const Mount& mount,
                                 const std::string& root) {
  const std::vector<std::string_view> top = text::split(mount.group, "/");
  std::vector<std::string_view> names = text::split(group, "/");
  const auto [unmatched, below] = std::ranges::mismatch(top, names);
  if (unmatched != top.end()) return {};
  names.erase(names.begin(), below);
  if (lists(names, "..")) return {};
  std::vector<std::string> folders = {root + mount.point};
  for (const std::string_view name : names) {
    folders.push_back(fmt::format("{}/{}", folders.back(), name));
  }
  std::ranges::reverse(folders);
  return folders;
}

std::vector<std::string> folders_of(Version version, std::string_view controller,
                                    std::string_view memberships, std::string_view mountinfo,
                                    const std::string& root) {
  const std::optional<std::string_view> group = own_group(version, controller, memberships);
  const std::vector<Mount> mounts = mounts_of(version, controller, mountinfo);
  if (!group || mounts.empty()) return {};
  std::vector<std::string> longest;
  for (const Mount& mount : mounts) {
    std::vector<std::string> folders = lineage(*group, mount, root);
    if (folders.size() > longest.size()) longest = std::move(folders);
  }
  // A namespace can hide how the two paths relate. A container's mount is then its own group.
  if (longest.empty()) longest.push_back(root + mounts.front().point);
  return longest;
}

}  // namespace

Result<Cgroups> Cgroups::find(const std::string& root, std::string_view controller) {
  MEMX_ASSIGN(const std::string memberships, text::read_if_present(root + "/proc/self/cgroup"));
  MEMX_ASSIGN(const std::string mountinfo, text::read_if_present(root + "/proc/self/mountinfo"));
  return Cgroups{folders_of(Version::kV1, controller, memberships, mountinfo, root),
                 folders_of(Version::kV2, controller, memberships, mountinfo, root)};
}

}  // namespace memx
