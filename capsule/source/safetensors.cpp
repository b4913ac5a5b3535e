#include "capsule/source/safetensors.h"

#include <algorithm>
#include <cstring>
#include <istream>
#include <nlohmann/json.hpp>

#include "capsule/format.h"
#include "capsule/printable.h"
#include "capsule/tensor.h"

namespace memx {
namespace {

constexpr uint64_t kLengthSize = sizeof(uint64_t);
// The limit of the safetensors library itself.
constexpr uint64_t kMaxHeaderSize = 100'000'000;

// Feeds part of a file to the parser, a little at a time.
class FileText : public std::streambuf {
 public:
  FileText(const sys::File& file, uint64_t offset, uint64_t end)
      : file_(file), offset_(offset), end_(end) {}

  const Status& status() const { return status_; }

 private:
  int_type underflow() override {
    buffer_.resize(std::min(end_ - offset_, 128 * kKiB));
    if (status_.ok())
      status_ = file_.read_unaligned(offset_, as_writable_bytes(std::span(buffer_)));
    if (buffer_.empty() || !status_.ok()) return traits_type::eof();
    offset_ += buffer_.size();
    setg(buffer_.data(), buffer_.data(), buffer_.data() + buffer_.size());
    return traits_type::to_int_type(buffer_.front());
  }

  const sys::File& file_;
  uint64_t offset_;
  uint64_t end_;
  std::vector<char> buffer_;
  Status status_;
};

// Collects {"name": {"dtype": "", "shape": [], "data_offsets": [begin, end]}, ...} and passes over
// __metadata__ and unknown fields without keeping them.
class HeaderParser final : public nlohmann::json::json_sax_t {
 public:
  Result<std::vector<Tensor>> result() && {
    MEMX_TRY(status_);
    return std::move(tensors_);
  }

  bool null() override { return other_value(); }
  bool boolean(bool) override { return other_value(); }
  bool number_integer(number_integer_t) override { return other_value(); }
  bool number_float(number_float_t, const string_t&) override { return other_value(); }
  bool binary(binary_t&) override { return other_value(); }

  bool number_unsigned(number_unsigned_t value) override {
    if (ignoring() || depth_ != kInList) return other_value();
    if (field_ == kOffsets && offsets_.size() == 2) return other_value();
    (field_ == kShape ? tensor_.shape : offsets_).push_back(value);
    return true;
  }

  bool string(string_t& value) override {
    if (ignoring() || depth_ != kInTensor || field_ != kDtype) return other_value();
    tensor_.dtype = value;
    return true;
  }

  bool key(string_t& name) override {
    if (depth_ == kInRoot) {
      in_metadata_ = name == "__metadata__";
      tensor_ = {};
      tensor_.name = name;
      offsets_.clear();
      seen_ = 0;
    } else if (depth_ == kInTensor && !in_metadata_) {
      field_ = std::ranges::find(kFieldNames, name) - std::begin(kFieldNames);
      if (field_ == kUnknown) return true;
      if ((seen_ >> field_ & 1) != 0) return refuse(fmt::format("has \"{}\" twice", name));
      seen_ |= 1U << field_;
    }
    return true;
  }

  bool start_object(size_t) override { return enter(depth_ <= kInRoot); }
  bool start_array(size_t) override { return enter(depth_ == kInTensor && field_ != kDtype); }
  bool end_object() override { return --depth_ != kInRoot || in_metadata_ || end_tensor(); }
  bool end_array() override {
    --depth_;
    return true;
  }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) override {
    status_ =
        fail(EINVAL, "the safetensors header is not valid JSON near byte {}; download it again",
             kLengthSize + position);
    return false;
  }

 private:
  enum Depth : size_t { kInRoot = 1, kInTensor, kInList };
  enum Field : size_t { kDtype, kShape, kOffsets, kUnknown };
  static constexpr std::string_view kFieldNames[] = {"dtype", "shape", "data_offsets"};

  bool ignoring() const { return in_metadata_ || (depth_ >= kInTensor && field_ == kUnknown); }

  bool enter(bool expected) {
    if (!expected && !other_value()) return false;
    ++depth_;
    return true;
  }

  bool other_value() {
    if (ignoring()) return true;
    if (depth_ <= kInRoot) return refuse("is not described by a JSON object");
    return refuse(fmt::format("has an invalid \"{}\"", kFieldNames[field_]));
  }

  bool end_tensor() {
    for (const size_t field : {kDtype, kShape, kOffsets}) {
      if ((seen_ >> field & 1) == 0) return refuse(fmt::format("lacks \"{}\"", kFieldNames[field]));
    }
    if (offsets_.size() != 2 || offsets_[0] > offsets_[1] || offsets_[1] > format::kMaxFileSize) {
      return refuse("has \"data_offsets\" that are out of range");
    }
    tensor_.offset = offsets_[0];
    tensor_.size = offsets_[1] - offsets_[0];
    status_ = check_shape(tensor_);
    tensors_.push_back(std::move(tensor_));
    return status_.ok();
  }

  bool refuse(std::string_view problem) {
    status_ = bad_tensor(tensor_.name, problem);
    return false;
  }

  std::vector<Tensor> tensors_;
  Status status_;
  size_t depth_ = 0;
  bool in_metadata_ = false;
  // Of the tensor being read. seen_ has a bit for each Field.
  Tensor tensor_;
  std::vector<uint64_t> offsets_;
  size_t field_ = kUnknown;
  unsigned seen_ = 0;
};

Status truncated(uint64_t expected, uint64_t found) {
  return fail(EIO, "truncated: expected at least {} bytes, found {}; download it again", expected,
              found);
}

// Sorts the tensors, and makes their offsets count from the start of the file.
Status place_in_file(std::vector<Tensor>& tensors, uint64_t data_start, uint64_t file_size) {
  std::ranges::sort(tensors, {},
                    [](const Tensor& t) { return std::tie(t.offset, t.size, t.name); });
  std::vector<std::string_view> names;
  names.reserve(tensors.size());
  const Tensor* previous = nullptr;
  uint64_t end = 0;
  for (Tensor& tensor : tensors) {
    names.push_back(tensor.name);
    tensor.offset += data_start;
    end = std::max(end, tensor.offset + tensor.size);
    if (tensor.size == 0) continue;
    if (previous != nullptr && tensor.offset < previous->offset + previous->size) {
      return bad_tensor(tensor.name, fmt::format("overlaps \"{}\"", printable(previous->name)));
    }
    previous = &tensor;
  }
  MEMX_TRY(check_distinct(std::move(names)));
  return end <= file_size ? Status() : truncated(end, file_size);
}

// Where the header ends and the data starts.
Result<uint64_t> read_data_start(const sys::File& file, uint64_t file_size) {
  struct {
    uint64_t length = 0;
    char first = 0;
  } start;
  if (file_size > kLengthSize) {
    MEMX_TRY(file.read_unaligned(0, format::writable_bytes_of(start).first(kLengthSize + 1)));
  }
  // What a clone leaves in a model's place when Git LFS is not installed: "version https://...".
  if (std::memcmp(&start, "version h", kLengthSize + 1) == 0) {
    return fail(EINVAL, "{}: is a Git LFS pointer, not the model; fetch that with `git lfs pull`",
                file.path());
  }
  if (start.first != '{' || start.length > kMaxHeaderSize) {
    return fail(EINVAL, "{}: not a safetensors file or a capsule", file.path());
  }
  const uint64_t data_start = kLengthSize + start.length;
  if (data_start > file_size) return truncated(data_start, file_size).in(file.path());
  return data_start;
}

}  // namespace

Result<std::vector<Tensor>> read_safetensors(const sys::File& file) {
  MEMX_ASSIGN(const uint64_t file_size, file.size());
  MEMX_ASSIGN(const uint64_t data_start, read_data_start(file, file_size));
  FileText text(file, kLengthSize, data_start);
  std::istream stream(&text);
  HeaderParser parser;
  nlohmann::json::sax_parse(stream, &parser);
  MEMX_TRY(text.status());
  Result<std::vector<Tensor>> tensors = std::move(parser).result();
  MEMX_TRY(tensors.status().in(file.path()));
  MEMX_TRY(place_in_file(*tensors, data_start, file_size).in(file.path()));
  return tensors;
}

}  // namespace memx
