#include "capsule/source/survey.h"

#include <algorithm>
#include <filesystem>

#include "capsule/printable.h"
#include "capsule/source/folder.h"
#include "capsule/source/limits.h"
#include "capsule/source/link_bounds.h"
#include "capsule/source/pipeline_index.h"
#include "capsule/source/weights.h"

namespace memx {
namespace {

class Surveyor {
 public:
  explicit Surveyor(const std::string& path) { survey_.source.path = path; }

  Status add_file() {
    const std::string& path = survey_.source.path;
    root_ = path.substr(0, path.rfind('/') + 1);
    return add_weights({path.substr(root_.size())}, "");
  }

  Status add_folder(Links links) {
    const std::string& path = survey_.source.path;
    if (links == Links::kInside) {
      MEMX_ASSIGN(bounds_, LinkBounds::of(path));
    }
    MEMX_ASSIGN(root_, resolve_snapshot(path.ends_with('/') ? path : path + '/'));
    MEMX_ASSIGN(const FolderListing top, FolderListing::read(root_, ""));
    if (const FolderFile* list = top.find("model_index.json")) MEMX_TRY(add_components(top, *list));
    // Weights beside a pipeline's components are the same model again, as a single file.
    if (files_.empty()) {
      MEMX_ASSIGN(const std::vector<std::string> paths, top.choose_weights());
      if (paths.empty()) return explain_no_weights(top);
      MEMX_TRY(add_weights(paths, ""));
    }
    has_modules_ = top.find("modules.json") != nullptr;
    carry(top, 0);
    return failure_;
  }

  Survey finish() && {
    Source& source = survey_.source;
    for (auto& [path, member] : files_) {
      auto& [weights, prefix] = member;
      for (Tensor& tensor : weights.tensors) {
        tensor.name.insert(0, prefix);
        tensor.file = static_cast<uint32_t>(source.files.size());
      }
      if (weights.capsule) {
        survey_.capsules.push_back(
            {std::move(weights.capsule), prefix, std::move(weights.tensors)});
        continue;
      }
      source.files.push_back(std::move(weights.file));
      if (source.tensors.empty()) {
        source.tensors = std::move(weights.tensors);
      } else {
        std::ranges::move(std::exchange(weights.tensors, {}), std::back_inserter(source.tensors));
      }
    }
    std::ranges::sort(source.skipped, {}, &SkippedFile::path);
    return std::move(survey_);
  }

 private:
  struct Member {
    WeightsFile weights;
    std::string prefix;
  };

  Status add_weights(const std::vector<std::string>& paths, const std::string& prefix) {
    MEMX_ASSIGN(std::vector<WeightsFile> found, read_weights(root_, paths));
    if (WeightsFile& only = found.front(); found.size() == 1 && only.capsule) {
      survey_.is_one_capsule = prefix.empty();
      if (!prefix.empty()) only.tensors = only.capsule->tensors();
    }
    for (WeightsFile& weights : found) {
      const std::string path = weights.file.path;
      if (files_.try_emplace(path, Member{std::move(weights), prefix}).second) continue;
      return fail(EINVAL, "{}: is listed under two names; mend the index so that it uses one",
                  root_ + path);
    }
    return {};
  }

  // Of a diffusers pipeline: each has a subfolder, whose name goes before those of its tensors.
  Status add_components(const FolderListing& top, const FolderFile& list) {
    MEMX_TRY(list.problem);
    MEMX_ASSIGN(const std::set<std::string> names, read_component_names(root_ + list.path));
    const auto is_named = [&](const Subfolder& subfolder) {
      return names.contains(subfolder.path.substr(0, subfolder.path.size() - 1));
    };
    const bool names_any = std::ranges::any_of(top.subfolders, is_named);
    for (const Subfolder& subfolder : top.subfolders) {
      // The other subfolders hold such things as adapters.
      std::error_code absent;
      const bool is_component =
          !names_any || is_named(subfolder) ||
          std::filesystem::exists(root_ + subfolder.path + "config.json", absent);
      if (subfolder.is_private || !is_component) continue;
      MEMX_ASSIGN(FolderListing component, FolderListing::read(root_, subfolder.path));
      MEMX_ASSIGN(const std::vector<std::string> paths, component.choose_weights());
      if (!paths.empty()) {
        MEMX_TRY(add_weights(paths, subfolder.path));
      } else if (component.find("config.json") != nullptr) {
        MEMX_TRY(component.check_no_pickle());
      }
      components_.emplace(subfolder.path, std::move(component));
    }
    return {};
  }

  Status explain_no_weights(const FolderListing& top) const {
    MEMX_TRY(top.check_no_pickle());
    std::string cure = "download the model's weights as safetensors or GGUF";
    constexpr size_t kMostTried = 16;
    for (const Subfolder& subfolder :
         std::span(top.subfolders).first(std::min(top.subfolders.size(), kMostTried))) {
      const Result<FolderListing> below = FolderListing::read(root_, subfolder.path);
      if (!below.ok()) continue;
      if (const auto paths = below->choose_weights(); paths.ok() && paths->empty()) continue;
      cure =
          fmt::format("give a subfolder that has, such as {}", printable(root_ + subfolder.path));
      break;
    }
    return fail(ENOENT, "{}: has no model.safetensors, index of shards, GGUF file or capsule; {}",
                survey_.source.path, cure);
  }

  // NOLINTNEXTLINE(misc-no-recursion): limits::kFolderDepth bounds it.
  void carry(const FolderListing& listing, size_t depth) {
    if (listing.files.empty() && listing.subfolders.empty()) skip(listing.path, "an empty folder");
    const bool is_module = has_modules_ && depth > 0 && listing.find("config.json") != nullptr;
    for (const FolderFile& file : listing.files) {
      if (files_.contains(file.path)) continue;
      const bool is_used = is_module || file.is_addition();
      if (is_used && file.is_named_safetensors()) {
        // Only carried, but a broken download is refused as the model's own weights would be.
        lack(file.problem.ok() ? read_weights(root_, {file.path}).status() : file.problem);
      }
      carry(file, is_used && file.kind == Kind::kSafetensors);
    }
    seen_ += listing.files.size() + listing.subfolders.size();
    for (const Subfolder& subfolder : listing.subfolders) {
      if (const auto known = components_.find(subfolder.path); known != components_.end()) {
        carry(known->second, depth + 1);
      } else if (subfolder.is_private) {
        skip(subfolder.path, "a hidden folder or a cache");
      } else if (subfolder.is_link) {
        skip(subfolder.path, "a link to a folder");
      } else if (depth == limits::kFolderDepth || seen_ > limits::kFiles) {
        lack(fail(EINVAL,
                  "{}: has more than {} files or {} levels of folders; give the model a folder of "
                  "its own",
                  survey_.source.path, limits::kFiles, limits::kFolderDepth));
      } else if (const auto below = FolderListing::read(root_, subfolder.path); below.ok()) {
        carry(*below, depth + 1);
      } else if (below.status().code() == EACCES) {
        skip(subfolder.path, "no permission to read it");
      } else {
        lack(below.status());
      }
    }
  }

  void carry(const FolderFile& file, bool is_used) {
    const std::string location = root_ + file.path;
    const int error = file.problem.code();
    if (file.is_weights() && !is_used) {
      skip(file.path, file.kind == Kind::kPickle ? "a pickle, which memx never loads"
                                                 : "weights that are not part of this model");
    } else if (file.kind == Kind::kLfsPointer && file.is_needed()) {
      lack(refusal_of(file.kind).in(location));
    } else if (file.problem.ok()) {
      // Only under that name has it been checked as weights.
      if ((is_used && file.is_named_safetensors()) || is_in_bounds(file.path)) {
        files_[file.path].weights.file = {file.path, location, file.stamp};
      }
    } else if (error == EINVAL || error == ENXIO) {
      skip(file.path, "not a regular file");
    } else if (error != ENOENT && error != ELOOP && error != EACCES) {
      lack(file.problem);
      if (file.is_needed() && failure_.ok()) failure_ = file.problem;
    } else if (file.is_needed()) {
      lack(file.problem);
    } else {
      skip(file.path, error == EACCES ? "no permission to read it" : "a dangling link");
    }
  }

  /// Notes why not.
  bool is_in_bounds(const std::string& path) {
    if (!bounds_) return true;
    const Result<std::optional<std::string>> escape = bounds_->escape_of(root_ + path);
    if (!escape.ok()) {
      lack(escape.status());
    } else if (*escape) {
      skip(path, fmt::format("a link out of the folder, to {}; --all-links would pack it",
                             printable(**escape)));
    }
    return escape.ok() && !*escape;
  }

  void skip(const std::string& path, std::string reason) {
    survey_.source.skipped.push_back({path, std::move(reason)});
  }

  void lack(const Status& why) {
    if (survey_.incomplete.ok()) survey_.incomplete = why;
  }

  Survey survey_;
  /// The machine's fault and not the folder's. The model must not open as if it had no such file.
  Status failure_;
  /// The model's folder: empty, or ending in "/".
  std::string root_;
  /// Nothing if all links are followed.
  std::optional<LinkBounds> bounds_;
  /// Both by path.
  std::map<std::string, Member> files_;
  std::map<std::string, FolderListing> components_;
  size_t seen_ = 0;
  /// sentence-transformers keeps the weights of its last layers in subfolders.
  bool has_modules_ = false;
};

}  // namespace

Result<Survey> Survey::of(const std::string& path, Links links) {
  Surveyor surveyor(path);
  std::error_code error;
  const Status added =
      std::filesystem::is_directory(path, error) ? surveyor.add_folder(links) : surveyor.add_file();
  // Otherwise opening has met the same error, and says more about it.
  if (error && added.code() == EISDIR) return system_failure(error.value(), "cannot open").in(path);
  MEMX_TRY(added);
  return std::move(surveyor).finish();
}

}  // namespace memx
