#include "core/sys/folder_names.h"

#include <dirent.h>

#include <memory>

namespace memx::sys {

Result<std::vector<std::string>> names_in_folder(const std::string& path, size_t most) {
  const auto failure = [&] { return system_failure(errno, "cannot list the folder").in(path); };
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir(path.c_str()), ::closedir);
  if (!folder) return failure();
  std::vector<std::string> names;
  while (names.size() < most) {
    errno = 0;
    const dirent* entry = ::readdir(folder.get());
    if (entry == nullptr && errno != 0) return failure();
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

}  // namespace memx::sys
