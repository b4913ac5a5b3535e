#include "tools/memx-run/models.h"

#include <algorithm>
#include <filesystem>

#include "capsule/capsule.h"
#include "capsule/printable.h"
#include "capsule/source/found_file.h"
#include "capsule/source/part_name.h"
#include "capsule/stored_contents.h"
#include "core/log.h"
#include "lib/run/services.h"
#include "tools/memx-run/environment.h"

namespace memx::launcher {
namespace {

namespace fs = std::filesystem;

Status add_to_list(const char* variable, const std::string& path) {
  std::error_code error;
  const std::string absolute = fs::absolute(path, error);
  if (error) return system_failure(error.value(), "cannot find").in(path);
  if (absolute.find('\n') != absolute.npos) {
    return fail(EINVAL, "{}: has a newline in its path; name a link to it", printable(absolute));
  }
  const char* earlier = std::getenv(variable);
  set_variable(variable, fmt::format("{}{}\n", earlier != nullptr ? earlier : "", absolute));
  return {};
}

// A program may resolve links first, and a hub's cache keeps files under their hashes.
Status announce_capsule(const std::string& path) {
  std::error_code unknown;
  for (const std::string& name : {path, fs::canonical(path, unknown).string()}) {
    if (name.empty() || name.ends_with(run::kCapsuleSuffix)) continue;
    MEMX_TRY(add_to_list(run::kNamedCapsulesVariable, name));
  }
  return {};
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

/// As llama.cpp's -m, --model, -md, --model-draft and --mmproj. To `rm` or `cp`, a capsule is
/// whole.
bool is_option_for_model(std::string_view word) {
  return word.starts_with("-m") || word.starts_with("--m");
}

/// `word` is a path from `start` on, if it is one at all. Returns the size of its model.
Result<uint64_t> examine(std::string& word, size_t start, bool is_for_llama_cpp) {
  const std::string path = word.substr(start);
  // Opening a device or a pipe may have effects, and so may reading /proc, whose files look empty.
  std::error_code error;
  if (!fs::is_regular_file(path, error) || fs::file_size(path, error) == 0) return 0U;
  const Result<FoundFile> file = FoundFile::open(path);
  const Kind kind = file.ok() ? file->kind : Kind::kOther;
  if (kind == Kind::kGguf || kind == Kind::kSafetensors) {
    const std::optional<PartName> part = PartName::parse(path);
    return file->stamp.size * (part ? part->count : 1);
  }
  if (kind != Kind::kCapsule) return 0U;

  MEMX_TRY(announce_capsule(path));
  const auto capsule = Capsule::open(path);
  // The command meets a damaged one itself, if it opens it at all.
  if (!capsule.ok()) return 0U;
  if (const std::string part = first_gguf_part(**capsule); is_for_llama_cpp && !part.empty()) {
    word += '/' + part;
    log(LogLevel::kWarning, fmt::format("{} has several files, so the command gets {}",
                                        printable(path), printable(word.substr(start))));
  }
  return (*capsule)->page_count() * kPageSize;
}

}  // namespace

Result<uint64_t> announce_models(const std::vector<std::string>& named,
                                 std::vector<std::string>& command) {
  uint64_t total = 0;
  for (const std::string& path : named) {
    const Result<FoundFile> file = FoundFile::open(path);
    MEMX_TRY(file.status().in("--model"));
    MEMX_TRY(file->kind == Kind::kCapsule ? announce_capsule(path)
                                          : add_to_list(run::kNamedFilesVariable, path));
    total += file->stamp.size;
  }
  for (size_t index = 1; index < command.size(); ++index) {
    std::string& word = command[index];
    const size_t start = word.starts_with('-') ? word.find('=') + 1 : 0;
    const bool follows_option = is_option_for_model(start > 0 ? word : command[index - 1]);
    MEMX_ASSIGN(const uint64_t size, examine(word, start, follows_option));
    total += size;
  }
  constexpr const char* kLlamaModel = "LLAMA_ARG_MODEL";
  if (const char* value = std::getenv(kLlamaModel)) {
    std::string model = value;
    MEMX_ASSIGN(const uint64_t size, examine(model, 0, true));
    set_variable(kLlamaModel, model);
    total += size;
  }
  return total;
}

}  // namespace memx::launcher
