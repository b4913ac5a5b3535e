#include "tools/memx-capsule/hub_cache.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include "core/text.h"

namespace memx::tool {
namespace {

namespace fs = std::filesystem;

constexpr size_t kNone = std::string::npos;

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

// The hub's rule for the name of an organisation or a repository.
bool is_name(std::string_view name) {
  constexpr size_t kLongest = 96;
  const auto is_allowed = [](char letter) {
    return is_word_letter(letter) || letter == '-' || letter == '.';
  };
  return !name.empty() && name.size() <= kLongest && std::ranges::all_of(name, is_allowed) &&
         is_word_letter(name.front()) && is_word_letter(name.back()) && name.find("--") == kNone &&
         name.find("..") == kNone;
}

bool is_listed(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

// As Python's expanduser.
std::string with_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, end - 1);
  const char* const home = std::getenv("HOME");
  if (user.empty() && home != nullptr) return home + path.substr(end);
  const passwd* const account = user.empty() ? ::getpwuid(::getuid()) : ::getpwnam(user.c_str());
  return account == nullptr ? path : account->pw_dir + path.substr(end);
}

// As Python's expandvars. wordexp would also split at spaces, take quotes and drop unset variables.
std::string with_variables(std::string path) {
  for (size_t at = 0; (at = path.find('$', at)) != kNone;) {
    const bool braced = path[at + 1] == '{';
    const size_t first = at + (braced ? 2 : 1);
    size_t last = first;
    while (is_word_letter(path[last])) ++last;
    const char* const value = std::getenv(path.substr(first, last - first).c_str());
    if (value == nullptr || (braced && path[last] != '}')) {
      at = last;
    } else {
      path.replace(at, last + (braced ? 1 : 0) - at, value);
      at += std::string_view(value).size();
    }
  }
  return path;
}

fs::path variable_or(const char* name, const fs::path& otherwise) {
  const char* const value = std::getenv(name);
  return value == nullptr ? otherwise : value;
}

fs::path cache_folder() {
  const fs::path home =
      variable_or("HF_HOME", variable_or("XDG_CACHE_HOME", "~/.cache") / "huggingface");
  return with_variables(
      with_home(variable_or("HF_HUB_CACHE", variable_or("HUGGINGFACE_HUB_CACHE", home / "hub"))));
}

fs::path entry_of(std::string repository) {
  if (const size_t slash = repository.find('/'); slash != kNone) repository.replace(slash, 1, "--");
  return cache_folder() / ("models--" + repository);
}

}  // namespace

std::optional<HubName> HubName::parse(const std::string& argument) {
  const size_t slash = argument.find('/');
  const size_t end = slash == kNone ? kNone : argument.find('/', slash + 1);
  HubName name{argument.substr(0, end), end == kNone ? "" : argument.substr(end + 1)};
  if (!is_name(argument.substr(0, slash)) || !is_name(name.repository.substr(slash + 1)) ||
      std::ranges::count(text::split(name.file, "/"), "..") != 0 || is_listed(argument)) {
    return std::nullopt;
  }
  // A repository may have such a name, but a mistyped file is far more likely.
  const bool is_like_a_file =
      std::ranges::any_of(std::array{".safetensors", ".gguf", ".memx", ".json"},
                          [&](const char* ending) { return name.repository.ends_with(ending); });
  const bool is_local = is_like_a_file || is_listed(argument.substr(0, slash));
  if (is_local && !is_listed(entry_of(name.repository))) return std::nullopt;
  return name;
}

Result<std::string> HubName::find_in_cache() const {
  const fs::path entry = entry_of(repository);
  const Result<std::string> main = text::read(entry / "refs/main");
  if (main.status().code() != ENOENT) MEMX_TRY(main.status());
  if (const std::string_view commit = main.ok() ? text::trim(*main) : ""; !commit.empty()) {
    const fs::path snapshot = entry / "snapshots" / commit;
    const fs::path found = file.empty() ? snapshot : fs::path(snapshot.native() + '/' + file);
    if (is_listed(found)) return found.native();
  }
  const bool has_others = !main.ok() && is_listed(entry / "snapshots");
  return fail(
      ENOENT,
      "{}: cannot open: no such file or folder, nor is it in the Hugging Face cache, {}; if it is "
      "on the hub, fetch it with `hf download {}`{}",
      file.empty() ? repository : repository + '/' + file, cache_folder().native(),
      file.empty() ? repository : repository + ' ' + file,
      has_others ? fmt::format(", or give a revision other than main by its folder in {}",
                               (entry / "snapshots").native())
                 : "");
}

Status HubName::suggest_fetching(const Status& outcome, const std::string& found) const {
  // The parts of a model that is given by a file lie beside that.
  const std::string folder = fs::path(found).parent_path();
  if (outcome.code() != ENOENT || !outcome.message().starts_with(folder)) return outcome;
  return fail(ENOENT, "{}; `hf download {}` fetches all that the cache lacks", outcome.message(),
              repository);
}

}  // namespace memx::tool
