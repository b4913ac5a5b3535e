#include "capsule/source/source.h"

#include <algorithm>
#include <filesystem>

#include "capsule/source/found_file.h"
#include "capsule/source/survey.h"

namespace memx {

Result<sys::File> SourceFile::open(sys::File::Caching caching) const {
  MEMX_ASSIGN(sys::File file, sys::File::open(location, caching));
  MEMX_ASSIGN(const sys::FileStamp now, file.stamp());
  if (now == stamp) return file;
  return changed_meanwhile(location);
}

Result<sys::File> SourceFile::open_if_unwritten(sys::File::Caching caching) const {
  MEMX_ASSIGN(sys::File file, sys::File::open(location, caching));
  MEMX_ASSIGN(sys::FileStamp now, file.stamp());
  now.changed_ns = stamp.changed_ns;
  if (now == stamp) return file;
  return changed_meanwhile(location);
}

Result<Source> Source::open(const std::string& path, Links links) {
  MEMX_ASSIGN(Survey survey, Survey::of(path, links));
  if (!survey.capsules.empty()) {
    return fail(EINVAL, "{}: is a capsule already; `memx-capsule extract` gives back its files",
                survey.capsules.front().capsule->path());
  }
  MEMX_TRY(survey.incomplete);
  return std::move(survey.source);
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
