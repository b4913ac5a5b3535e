#include "capsule/source/weights.h"

#include <algorithm>
#include <filesystem>

#include "capsule/printable.h"
#include "capsule/source/found_file.h"
#include "capsule/source/gguf.h"
#include "capsule/source/limits.h"
#include "capsule/source/part_name.h"
#include "capsule/source/safetensors.h"
#include "capsule/source/shard_index.h"
#include "core/sys/folder_names.h"
#include "core/text.h"

namespace memx {
namespace {

namespace fs = std::filesystem;

bool is_listed(const std::string& location) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(location, absent));
}

// An index from a system that ignores letter case may spell a shard otherwise than its folder does.
std::optional<std::string> in_other_case(const std::string& root, const fs::path& path) {
  const std::string wanted = text::lower_case(path.filename().native());
  std::vector<std::string> found;
  const auto names = sys::names_in_folder(root + (path.parent_path() / ".").native());
  if (!names.ok()) return std::nullopt;
  for (const std::string& name : *names) {
    if (text::lower_case(name) == wanted) found.push_back(path.parent_path() / name);
  }
  return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
}

class Reader {
 public:
  explicit Reader(const std::string& root) : root_(root) {}

  Status add_any(const std::string& path) {
    MEMX_ASSIGN(const FoundFile found, FoundFile::open(root_ + path));
    // The name only chooses who explains the refusal: the JSON parser can point at the fault.
    if (found.kind == Kind::kIndex || found.kind == Kind::kJson ||
        (found.kind == Kind::kOther && path.ends_with(".json"))) {
      return add_index(path, found);
    }
    if (found.kind == Kind::kGguf) return add_gguf(path, found);
    return add_single(path, found);
  }

  Status add_numbered(const std::vector<std::string>& paths) {
    for (const std::string& path : paths) {
      MEMX_TRY(add_shard(path, fmt::format("it is one of {}", paths.size())));
    }
    return check_names();
  }

  std::vector<WeightsFile> take() { return std::move(files_); }

 private:
  Status keep(const std::string& path, const FoundFile& found,
              Result<std::vector<Tensor>> tensors) {
    MEMX_TRY(tensors.status());
    // A file that is still growing may have passed the header's checks at another size.
    MEMX_ASSIGN(const sys::FileStamp now, found.file.stamp());
    if (now != found.stamp) return changed_meanwhile(found.file.path());
    tensor_count_ += tensors->size();
    if (tensor_count_ > limits::kTensors) {
      return over_limit("tensors with the other shards", limits::kTensors).in(found.file.path());
    }
    files_.push_back({{path, found.file.path(), found.stamp}, *std::move(tensors), nullptr});
    return {};
  }

  Status add_single(const std::string& path, const FoundFile& found) {
    if (found.kind == Kind::kSafetensors) {
      return keep(path, found, read_safetensors(found.contents()));
    }
    if (found.kind == Kind::kGguf) return keep(path, found, read_gguf(found.contents()));
    if (found.kind != Kind::kCapsule) return refusal_of(found.kind).in(found.file.path());
    MEMX_ASSIGN(std::unique_ptr<Capsule> capsule, Capsule::open(found.file.path()));
    files_.push_back({{path, found.file.path(), found.stamp}, {}, std::move(capsule)});
    return {};
  }

  Result<std::string> find_shard(const std::string& path, std::string_view why_expected) const {
    if (is_listed(root_ + path)) return path;
    std::string capsule = fs::path(path).replace_extension(".memx");
    if (is_listed(root_ + capsule)) return capsule;
    if (std::optional<std::string> other = in_other_case(root_, path)) return *std::move(other);
    return fail(ENOENT, "{}: this shard is missing ({}); download it into the same folder",
                printable(root_ + path), why_expected);
  }

  Status add_shard(const std::string& expected, std::string_view why_expected) {
    MEMX_ASSIGN(const std::string path, find_shard(expected, why_expected));
    MEMX_ASSIGN(const FoundFile found, FoundFile::open(root_ + path));
    MEMX_TRY(add_single(path, found));
    if (WeightsFile& added = files_.back(); added.capsule) added.tensors = added.capsule->tensors();
    return {};
  }

  Status add_index(const std::string& path, const FoundFile& found) {
    MEMX_ASSIGN(ShardIndex index, ShardIndex::read(found.contents()));
    const std::string folder = path.substr(0, path.rfind('/') + 1);
    const std::string why_expected = fmt::format("{} lists it", found.file.path());
    for (const std::string& shard : index.shards) MEMX_TRY(add_shard(folder + shard, why_expected));

    // A name that several shards have is taken from the one that the index gives.
    for (size_t shard = 0; shard < files_.size(); ++shard) {
      std::erase_if(files_[shard].tensors, [&](const Tensor& tensor) {
        const auto listed = index.shard_of.find(tensor.name);
        return listed != index.shard_of.end() && listed->second != shard;
      });
    }
    for (const WeightsFile& shard : files_) {
      for (const Tensor& tensor : shard.tensors) index.shard_of.erase(tensor.name);
    }
    if (!index.shard_of.empty()) {
      const auto& [name, shard] = *std::ranges::min_element(index.shard_of);
      return fail(EINVAL,
                  "{}: lists tensor {} in {}, which does not have it; the files are of different "
                  "versions, so download the index and its shards again",
                  found.file.path(), quoted_name(name), printable(index.shards[shard]));
    }
    MEMX_TRY(keep(path, found, std::vector<Tensor>()));
    return check_names();
  }

  Status add_gguf(const std::string& path, const FoundFile& found) {
    MEMX_ASSIGN(const GgufKeys keys, read_gguf_keys(found.contents()));
    if (keys.parts <= 1) return add_single(path, found);
    const std::optional<PartName> name = PartName::parse(path);
    if (!name || name->count != keys.parts) {
      return fail(EINVAL,
                  "{}: is part {} of {}, and the others are found by its name; name each part as "
                  "in NAME-{:05}-of-{:05}.gguf",
                  found.file.path(), keys.part + 1, keys.parts, keys.part + 1, keys.parts);
    }
    uint64_t alignment = kDefaultGgufAlignment;
    for (uint64_t part = 0; part < name->count; ++part) {
      MEMX_TRY(add_gguf_part(*name, part, alignment));
    }
    if (keys.tensors_in_all_parts.value_or(tensor_count_) != tensor_count_) {
      return fail(EINVAL,
                  "{}: expected {} tensors in all parts, found {}; the parts are of different "
                  "versions, so download them again",
                  found.file.path(), keys.tensors_in_all_parts.value_or(0), tensor_count_);
    }
    return check_names();
  }

  // The first part sets `alignment`.
  Status add_gguf_part(const PartName& name, uint64_t part, uint64_t& alignment) {
    MEMX_ASSIGN(const std::string path,
                find_shard(name.with_number(part + 1), fmt::format("it is one of {}", name.count)));
    MEMX_ASSIGN(const FoundFile found, FoundFile::open(root_ + path));
    const auto misnamed = [&] {
      return fail(EINVAL, "{}: is not part {} of {} as its name says; download it again",
                  found.file.path(), part + 1, name.count);
    };
    if (found.kind == Kind::kSafetensors || found.kind == Kind::kCapsule) return misnamed();
    if (found.kind != Kind::kGguf) return refusal_of(found.kind).in(found.file.path());
    MEMX_ASSIGN(const GgufKeys keys, read_gguf_keys(found.contents()));
    if (keys.part != part || keys.parts != name.count) return misnamed();
    if (part == 0) alignment = keys.alignment.value_or(kDefaultGgufAlignment);
    return keep(path, found, read_gguf(found.contents(), alignment));
  }

  Status check_names() const {
    std::unordered_map<std::string_view, const SourceFile*> homes(tensor_count_);
    for (const WeightsFile& shard : files_) {
      for (const Tensor& tensor : shard.tensors) {
        const auto [home, is_new] = homes.try_emplace(tensor.name, &shard.file);
        if (is_new) continue;
        return fail(EINVAL,
                    "{}: tensor {} is in another shard too, {}; the shards are of different "
                    "versions, so download them again",
                    shard.file.location, quoted_name(tensor.name), printable(home->second->path));
      }
    }
    return {};
  }

  const std::string& root_;
  std::vector<WeightsFile> files_;
  size_t tensor_count_ = 0;
};

}  // namespace

Result<std::vector<WeightsFile>> read_weights(const std::string& root,
                                              const std::vector<std::string>& paths) {
  Reader reader(root);
  MEMX_TRY(paths.size() == 1 ? reader.add_any(paths.front()) : reader.add_numbered(paths));
  return reader.take();
}

}  // namespace memx
