#include "capsule/source/found_file.h"

#include <filesystem>

#include "capsule/printable.h"

namespace memx {

Result<FoundFile> FoundFile::open(const std::string& location) {
  Result<sys::File> file = sys::File::open(location, sys::File::Caching::kBuffered);
  if (file.status().code() == ENOENT) {
    std::error_code no_link;
    const std::string target = std::filesystem::read_symlink(location, no_link);
    if (!no_link) {
      return fail(ENOENT,
                  "{}: is a dangling link to {}; download the model again, or copy it with `cp "
                  "-rL`, which follows links",
                  location, printable(target));
    }
  }
  MEMX_TRY(file.status());
  MEMX_ASSIGN(const sys::FileStamp stamp, file->stamp());
  MEMX_ASSIGN(const Kind kind, kind_of(Contents::of(*file, stamp.size)));
  return FoundFile{*std::move(file), stamp, kind};
}

Status changed_meanwhile(const std::string& location) {
  return fail(EIO, "{}: changed while it was being read; try again when nothing writes to it",
              location);
}

}  // namespace memx
