#include "tools/memx-run/models.h"

#include <algorithm>
#include <filesystem>

#include "capsule/capsule.h"
#include "capsule/printable.h"
#include "capsule/source/found_file.h"
#include "capsule/stored_contents.h"
#include "core/log.h"
#include "lib/run/services.h"
#include "tools/memx-run/environment.h"

namespace memx::launcher {
namespace {

namespace fs = std::filesystem;

Status add_named(const std::string& path) {
  std::error_code error;
  const std::string absolute = fs::absolute(path, error);
  if (error) return system_failure(error.value(), "cannot find").in(path);
  if (absolute.find('\n') != absolute.npos) {
    return fail(EINVAL, "{}: has a newline in its path; name a link to it", printable(absolute));
  }
  const char* earlier = std::getenv(run::kNamedFilesVariable);
  set_variable(run::kNamedFilesVariable,
               fmt::format("{}{}\n", earlier != nullptr ? earlier : "", absolute));
  return {};
}

bool is_capsule(const std::string& path) {
  // Opening a device or a pipe may have effects, and so may reading /proc, whose files look empty.
  std::error_code error;
  if (!fs::is_regular_file(path, error) || fs::file_size(path, error) == 0) return false;
  const Result<FoundFile> file = FoundFile::open(path);
  return file.ok() && file->kind == Kind::kCapsule;
}

/// Empty unless the capsule has several files, and its weights are GGUF.
std::string first_gguf_part(const Capsule& capsule) {
  std::string first;
  if (capsule.files().size() == 1) return first;
  for (const StoredFile& file : capsule.files()) {
    if (!file.path.ends_with(".gguf") || (!first.empty() && first < file.path)) continue;
    const Result<Kind> kind = kind_of(stored_contents(capsule, file));
    if (kind.ok() && *kind == Kind::kGguf) first = file.path;
  }
  return first;
}

/// `word` is a path from `start` on.
Status examine(std::string& word, size_t start) {
  const std::string path = word.substr(start);
  if (!is_capsule(path)) return {};
  if (!path.ends_with(run::kCapsuleSuffix)) MEMX_TRY(add_named(path));
  // The command meets a damaged one itself, if it opens it at all.
  const auto capsule = Capsule::open(path);
  if (const std::string part = capsule.ok() ? first_gguf_part(**capsule) : ""; !part.empty()) {
    word += '/' + part;
    log(LogLevel::kWarning, fmt::format("{} has several files, so the command gets {}",
                                        printable(path), printable(word.substr(start))));
  }
  return {};
}

}  // namespace

Status announce_models(const std::vector<std::string>& named, std::vector<std::string>& command) {
  for (const std::string& path : named) {
    MEMX_TRY(sys::File::open(path, sys::File::Caching::kBuffered).status().in("--model"));
    MEMX_TRY(add_named(path));
  }
  for (std::string& word : std::span(command).subspan(1)) {
    MEMX_TRY(examine(word, word.starts_with('-') ? word.find('=') + 1 : 0));
  }
  constexpr const char* kLlamaModel = "LLAMA_ARG_MODEL";
  if (const char* value = std::getenv(kLlamaModel)) {
    std::string model = value;
    MEMX_TRY(examine(model, 0));
    set_variable(kLlamaModel, model);
  }
  return {};
}

}  // namespace memx::launcher
