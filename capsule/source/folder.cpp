#include "capsule/source/folder.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "capsule/printable.h"
#include "capsule/source/found_file.h"
#include "capsule/source/limits.h"
#include "capsule/source/part_name.h"
#include "core/sys/folder_names.h"
#include "core/text.h"

namespace memx {
namespace {

namespace fs = std::filesystem;

// In the order in which transformers and diffusers prefer them. An original comes before its
// capsule, because saving replaces the one and leaves the other out of date.
constexpr std::string_view kUsualNames[] = {
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "model.memx",
};

std::string lower_name(std::string_view path) {
  return text::lower_case(path.substr(path.rfind('/') + 1));
}

bool has_ending(const FolderFile& file, std::initializer_list<std::string_view> endings) {
  const std::string name = lower_name(file.path);
  return std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
}

bool is_index(const FolderFile& file) {
  const std::string name = lower_name(file.path);
  const auto mentions = [&](std::string_view word) { return name.find(word) != name.npos; };
  if (mentions(".bin.") || mentions(".h5.") || mentions(".msgpack.")) return false;
  return name.ends_with(".json") && (file.kind == Kind::kIndex || mentions(".safetensors.index."));
}

// The name counts too, so that a broken download is refused for what it is and not overlooked.
bool is_plain_weights(const FolderFile& file) {
  return file.kind == Kind::kSafetensors || file.kind == Kind::kGguf ||
         (file.kind != Kind::kCapsule && has_ending(file, {".safetensors", ".gguf"}));
}

bool is_capsule(const FolderFile& file) { return file.kind == Kind::kCapsule; }

// One file for each model among those that `matches`.
std::vector<const FolderFile*> candidates(const std::vector<FolderFile>& files,
                                          bool (*matches)(const FolderFile&)) {
  std::vector<const FolderFile*> found;
  std::set<std::string> split_models;
  for (const FolderFile& file : files) {
    // macOS leaves ._model.safetensors beside the real one.
    if (lower_name(file.path).starts_with('.') || !matches(file)) continue;
    const std::optional<PartName> part = PartName::parse(file.path);
    if (!part || split_models.insert(part->before + part->after).second) found.push_back(&file);
  }
  return found;
}

std::vector<std::string> with_other_shards(const FolderFile& file) {
  const std::optional<PartName> part = PartName::parse(file.path);
  // A GGUF file says itself whether it has other parts.
  if (!part || file.kind == Kind::kGguf) return {file.path};
  std::vector<std::string> paths;
  paths.reserve(part->count);
  const uint64_t first = std::min<uint64_t>(part->number, 1);
  for (uint64_t i = 0; i < part->count; ++i) paths.push_back(part->with_number(first + i));
  return paths;
}

std::string shown(const std::string& folder) {
  if (folder.size() <= 1) return folder.empty() ? "." : folder;
  return folder.substr(0, folder.size() - 1);
}

FolderFile look_at(const std::string& location, std::string path, fs::file_type type) {
  FolderFile file{std::move(path), {}, {}};
  // Merely opening a device can have effects.
  if (type == fs::file_type::block || type == fs::file_type::character) {
    file.problem = fail(EINVAL, "{}: is not a regular file", location);
  } else if (const Result<FoundFile> found = FoundFile::open(location); found.ok()) {
    file.stamp = found->stamp;
    file.kind = found->kind;
  } else {
    file.problem = found.status();
  }
  return file;
}

// Builds no tree, whose destructor would allocate and so end a process that is out of memory.
std::string string_in(const std::string& object, std::string_view key) {
  using Json = nlohmann::json;
  std::string found;
  bool is_next = false;
  const auto look = [&](int depth, Json::parse_event_t event, const Json& item) {
    if (depth == 1 && item.is_string()) {
      const auto& text = item.get_ref<const std::string&>();
      if (event == Json::parse_event_t::value && is_next) found = text;
      is_next = event == Json::parse_event_t::key && text == key;
    }
    return depth == 0 && event != Json::parse_event_t::array_start;
  };
  return Json::parse(object, look, false).is_object() ? found : "";
}

// Null unless config.json names one of this level's files. Whoever reads a broken one says so.
const FolderFile* named_by_config(const FolderListing& listing) {
  constexpr uint64_t kLargestConfig = 16 * kMiB;
  const FolderFile* file = listing.find("config.json");
  if (file == nullptr || !file->problem.ok() || file->stamp.size > kLargestConfig) return nullptr;
  const Result<std::string> text = text::read(listing.root + file->path);
  if (!text.ok()) return nullptr;
  const std::string name = string_in(*text, "transformers_weights");
  return name.empty() ? nullptr : listing.find(text::lower_case(name));
}

}  // namespace

bool FolderFile::is_weights() const {
  // Some tokenizers end in .bin too.
  constexpr uint64_t kLargestOtherBin = 16 * kMiB;
  return is_plain_weights(*this) || kind == Kind::kCapsule || kind == Kind::kPickle ||
         kind == Kind::kGgml || (has_ending(*this, {".bin"}) && stamp.size > kLargestOtherBin) ||
         has_ending(*this, {".ckpt", ".h5", ".keras", ".mlmodel", ".msgpack", ".nemo", ".onnx",
                            ".onnx_data", ".onnx.data", ".ot", ".pt", ".pth", ".tflite"});
}

bool FolderFile::is_named_safetensors() const {
  return has_ending(*this, {".safetensors"}) && !lower_name(path).starts_with('.');
}

bool FolderFile::is_addition() const {
  const std::string name = lower_name(path);
  return name == "adapter_model.safetensors" || name == "head.safetensors" ||
         name == "readout.safetensors";
}

bool FolderFile::is_needed() const {
  return has_ending(*this, {".jinja", ".json", ".model", ".py", ".spm", ".tiktoken", ".txt"});
}

Result<FolderListing> FolderListing::read(const std::string& root, const std::string& path) {
  FolderListing listing{root, path, {}, {}};
  const std::string location = shown(root + path);
  MEMX_ASSIGN(const auto names, sys::names_in_folder(location, limits::kFiles + 1));
  if (names.size() > limits::kFiles) {
    return fail(EINVAL, "{}: has more than {} files; give the model a folder of its own", location,
                limits::kFiles);
  }
  for (const std::string& name : names) {
    const fs::path entry = fs::path(location) / name;
    std::error_code shows_at_opening;
    const fs::file_type type = fs::status(entry, shows_at_opening).type();
    if (type == fs::file_type::directory) {
      listing.subfolders.push_back({path + name + '/', fs::is_symlink(entry, shows_at_opening),
                                    name.starts_with('.') || name == "__pycache__"});
    } else {
      listing.files.push_back(look_at(entry, path + name, type));
    }
  }
  std::ranges::sort(listing.files, {}, &FolderFile::path);
  std::ranges::sort(listing.subfolders, {}, &Subfolder::path);
  return listing;
}

const FolderFile* FolderListing::find(std::string_view name) const {
  const FolderFile* found = nullptr;
  // Lower case sorts last, so the exact name wins.
  for (const FolderFile& file : files) {
    if (lower_name(file.path) == name) found = &file;
  }
  return found;
}

Result<std::vector<std::string>> FolderListing::choose_weights() const {
  if (const FolderFile* file = named_by_config(*this)) return std::vector{file->path};
  for (const std::string_view name : kUsualNames) {
    if (const FolderFile* file = find(name)) return std::vector{file->path};
  }
  for (const auto matches : {is_index, is_plain_weights, is_capsule}) {
    const std::vector<const FolderFile*> found = candidates(files, matches);
    if (found.empty()) continue;
    if (found.size() == 1) return with_other_shards(*found.front());
    return fail(EINVAL,
                "{}: holds {} models, such as {} and {}; give the path of one, or move the others "
                "away",
                shown(root + path), found.size(), printable(found[0]->path),
                printable(found[1]->path));
  }
  return std::vector<std::string>();
}

Status FolderListing::check_no_pickle() const {
  const FolderFile* largest = nullptr;
  for (const FolderFile& file : files) {
    const bool absent = file.kind == Kind::kLfsPointer || !file.problem.ok();
    if (file.kind != Kind::kPickle && !(absent && has_ending(file, {".bin", ".pt", ".pth"}))) {
      continue;
    }
    if (largest == nullptr || file.stamp.size > largest->stamp.size) largest = &file;
  }
  return largest == nullptr ? Status() : refusal_of(Kind::kPickle).in(root + largest->path);
}

Result<std::string> resolve_snapshot(const std::string& folder) {
  std::error_code absent;
  if (!fs::is_directory(folder + "snapshots", absent) ||
      !(fs::is_directory(folder + "blobs", absent) || fs::is_directory(folder + "refs", absent))) {
    return folder;
  }
  MEMX_ASSIGN(const FolderListing snapshots, FolderListing::read(folder, "snapshots/"));
  MEMX_ASSIGN(const std::string main, text::read_if_present(folder + "refs/main"));
  for (const Subfolder& snapshot : snapshots.subfolders) {
    if (snapshots.subfolders.size() == 1 ||
        snapshot.path == fmt::format("snapshots/{}/", text::trim(main))) {
      return folder + snapshot.path;
    }
  }
  return fail(ENOENT,
              "{}: has {} snapshots, and none is the main branch's; give the path of one, or "
              "download the model again",
              shown(folder), snapshots.subfolders.size());
}

}  // namespace memx
