#include "capsule/catalog.h"

#include <algorithm>
#include <limits>
#include <set>

#include "capsule/printable.h"
#include "capsule/source/limits.h"
#include "capsule/tensor.h"

namespace memx {
namespace {

// An item takes many times more memory than bytes in the file, so the catalog's size alone is not
// limit enough. These leave room above what a source may have. Format 1 allows any rank.
constexpr size_t kMostTensors = 2 * limits::kTensors;
constexpr size_t kMostFiles = 10 * limits::kFiles;
constexpr size_t kMostAttributes = 1024;

// Numbers are LEB128. Strings and lists lead with their length.
class Output {
 public:
  void number(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<std::byte>(value | 0x80));
    bytes_.push_back(static_cast<std::byte>(value));
  }
  void text(std::string_view value) {
    number(value.size());
    for (const char letter : value) bytes_.push_back(static_cast<std::byte>(letter));
  }
  std::vector<std::byte> take() { return std::move(bytes_); }

 private:
  std::vector<std::byte> bytes_;
};

// After its first failure it gives only zeros and empty strings, so callers look once, at the end.
class Input {
 public:
  explicit Input(Bytes bytes) : rest_(bytes) {}

  uint64_t number() {
    uint64_t value = 0;
    for (int shift = 0; !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint64_t>(rest_.front());
      rest_ = rest_.subspan(1);
      if (shift == 63 && byte > 1) break;
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    return give_up();
  }
  /// The length of a list whose items take at least `item_size` bytes.
  size_t length(size_t item_size, size_t most = std::numeric_limits<size_t>::max()) {
    const uint64_t count = number();
    return count <= std::min(most, rest_.size() / item_size) ? count : give_up();
  }
  std::string text() {
    const size_t size = length(1);
    const Bytes value = rest_.first(size);
    rest_ = rest_.subspan(size);
    return {reinterpret_cast<const char*>(value.data()), size};
  }
  size_t give_up() {
    failed_ = true;
    rest_ = {};
    return 0;
  }
  bool ended_cleanly() const { return !failed_ && rest_.empty(); }

 private:
  Bytes rest_;
  bool failed_ = false;
};

bool lies_within(uint64_t offset, uint64_t size, uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

bool is_safe_path(std::string_view path) {
  if (path.find('\0') != std::string_view::npos) return false;
  while (true) {
    const std::string_view part = path.substr(0, path.find('/'));
    if (part.empty() || part == "." || part == "..") return false;
    if (part.size() == path.size()) return true;
    path.remove_prefix(part.size() + 1);
  }
}

Status check_tensors(const std::vector<Tensor>& tensors, uint64_t image_size) {
  std::vector<std::string_view> names;
  names.reserve(tensors.size());
  uint64_t end = 0;
  for (const Tensor& tensor : tensors) {
    if (!lies_within(tensor.offset, tensor.size, image_size)) {
      return bad_tensor(tensor.name, "lies outside the image");
    }
    if (tensor.offset < end) return bad_tensor(tensor.name, "starts before the last one ends");
    if (tensor.offset % (tensor.size < kPageSize ? kTensorAlignment : kPageSize) != 0) {
      return bad_tensor(tensor.name, "is misaligned");
    }
    // Format 1 leaves the shapes of these unchecked, and there may be capsules that rely on it.
    if (!tensor.dtype.ends_with("FNUZ")) MEMX_TRY(check_shape(tensor));
    end = tensor.offset + tensor.size;
    names.push_back(tensor.name);
  }
  return check_distinct(std::move(names));
}

Status check_files(const std::vector<StoredFile>& files, uint64_t pages_size) {
  std::set<std::string_view> paths;
  for (const StoredFile& file : files) {
    const auto bad_file = [&](std::string_view problem) {
      return fail(EINVAL, "stored file \"{}\" {}", printable(file.path), problem);
    };
    if (!is_safe_path(file.path)) return bad_file("does not have a plain relative path");
    if (!paths.insert(file.path).second) return bad_file("is listed twice");
    uint64_t size = 0;
    for (const FileSegment& segment : file.segments) {
      if (!lies_within(segment.offset, segment.size, pages_size) ||
          !lies_within(size, segment.size, std::numeric_limits<int64_t>::max())) {
        return bad_file("lies outside the capsule's pages");
      }
      size += segment.size;
    }
  }
  return {};
}

}  // namespace

uint64_t StoredFile::size() const {
  uint64_t total = 0;
  for (const FileSegment& segment : segments) total += segment.size;
  return total;
}

std::vector<std::byte> Catalog::serialize() const {
  Output out;
  out.number(tensors.size());
  for (size_t position = 0; position < tensors.size(); ++position) {
    const Tensor& tensor = tensors[position];
    out.text(tensor.name);
    out.text(tensor.dtype);
    out.number(tensor.offset);
    out.number(tensor.size);
    out.number(tensor.shape.size());
    for (const uint64_t extent : tensor.shape) out.number(extent);
    const auto found = attributes.find(position);
    out.number(found == attributes.end() ? 0 : found->second.size());
    if (found == attributes.end()) continue;
    for (const auto& [name, value] : found->second) {
      out.text(name);
      out.number(value);
    }
  }
  out.number(files.size());
  for (const StoredFile& file : files) {
    out.text(file.path);
    out.number(file.segments.size());
    for (const FileSegment& segment : file.segments) {
      out.number(segment.offset);
      out.number(segment.size);
    }
  }
  return out.take();
}

Result<Catalog> Catalog::parse(Bytes bytes, const format::Header& header) {
  Input in(bytes);
  Catalog catalog;
  catalog.tensors.resize(in.length(6, kMostTensors));
  for (size_t position = 0; position < catalog.tensors.size(); ++position) {
    Tensor& tensor = catalog.tensors[position];
    tensor.name = in.text();
    tensor.dtype = in.text();
    tensor.offset = in.number();
    tensor.size = in.number();
    tensor.shape.resize(in.length(1));
    for (uint64_t& extent : tensor.shape) extent = in.number();
    for (size_t left = in.length(2, kMostAttributes); left > 0; --left) {
      std::string name = in.text();
      if (!catalog.attributes[position].emplace(std::move(name), in.number()).second) in.give_up();
    }
  }
  catalog.files.resize(in.length(2, kMostFiles));
  for (StoredFile& file : catalog.files) {
    file.path = in.text();
    file.segments.resize(in.length(2));
    for (FileSegment& segment : file.segments) segment = {in.number(), in.number()};
  }
  if (!in.ended_cleanly()) {
    return fail(EINVAL, "the sizes in the catalog are inconsistent or past the limits");
  }
  MEMX_TRY(catalog.check(header));
  return catalog;
}

Status Catalog::check(const format::Header& header) const {
  const auto too_many = [](const auto& entry) { return entry.second.size() > kMostAttributes; };
  if (tensors.size() > kMostTensors || files.size() > kMostFiles ||
      std::ranges::any_of(attributes, too_many)) {
    return fail(EINVAL, "a capsule holds at most {} tensors, with {} attributes each, and {} files",
                kMostTensors, kMostAttributes, kMostFiles);
  }
  MEMX_TRY(check_tensors(tensors, header.image_pages * kPageSize));
  return check_files(files, header.total_pages() * kPageSize);
}

size_t Catalog::footprint() const {
  constexpr size_t kTreeNode = 4 * sizeof(void*);
  size_t total = footprint_of(tensors);
  for (const auto& of_tensor : attributes) {
    total += kTreeNode + sizeof of_tensor;
    for (const auto& one : of_tensor.second) total += kTreeNode + sizeof one + one.first.capacity();
  }
  for (const StoredFile& file : files) {
    total += sizeof file + file.path.capacity() + file.segments.capacity() * sizeof(FileSegment);
  }
  return total;
}

}  // namespace memx
