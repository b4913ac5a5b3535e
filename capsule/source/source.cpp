#include "capsule/source/source.h"

#include <algorithm>
#include <filesystem>

#include "capsule/format.h"
#include "capsule/source/safetensors.h"

namespace memx {

Result<sys::File> SourceFile::open(sys::File::Caching caching) const {
  MEMX_ASSIGN(sys::File file, sys::File::open(location, caching));
  MEMX_ASSIGN(const sys::FileStamp now, file.stamp());
  if (now == stamp) return file;
  return fail(EIO, "{}: changed while it was being read; try again when nothing writes to it",
              location);
}

Result<Source> Source::open(const std::string& path) {
  MEMX_ASSIGN(const sys::File file, sys::File::open(path, sys::File::Caching::kBuffered));
  MEMX_ASSIGN(const sys::FileStamp stamp, file.stamp());
  MEMX_ASSIGN(const bool is_capsule, format::has_magic(file));
  if (is_capsule) return fail(EINVAL, "{}: is a capsule already", path);
  MEMX_ASSIGN(auto tensors, read_safetensors(file));
  Source source{
      path, {{std::filesystem::path(path).filename(), path, stamp}}, std::move(tensors), {}};
  // A file that is still growing may have passed the header's checks at another size.
  MEMX_TRY(source.check_unchanged());
  return source;
}

uint64_t Source::size() const {
  uint64_t total = 0;
  for (const SourceFile& file : files) total += file.stamp.size;
  return total;
}

Status Source::check_unchanged() const {
  for (const SourceFile& file : files) MEMX_TRY(file.open(sys::File::Caching::kBuffered).status());
  return {};
}

const SourceFile* Source::file_at(const std::string& location) const {
  const auto found = std::ranges::find_if(files, [&](const SourceFile& file) {
    std::error_code absent;
    return std::filesystem::equivalent(file.location, location, absent);
  });
  return found == files.end() ? nullptr : &*found;
}

Status SourceReader::read(uint32_t file, uint64_t offset, MutableBytes out) {
  if (!open_ || open_index_ != file) {
    open_.reset();
    MEMX_ASSIGN(open_, source_.files[file].open(sys::File::Caching::kBuffered));
    open_index_ = file;
  }
  return open_->read(offset, out);
}

}  // namespace memx
