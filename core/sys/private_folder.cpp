#include "core/sys/private_folder.h"

#include <sys/stat.h>

namespace memx::sys {

Status make_private_folder(const std::string& path) {
  if (::mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST) return {};
  return system_failure(errno, "cannot make the folder").in(path);
}

}  // namespace memx::sys
