#include "capsule/source/safetensors.h"

#include <algorithm>
#include <istream>
#include <nlohmann/json.hpp>

#include "capsule/format.h"
#include "capsule/source/limits.h"
#include "capsule/source/placement.h"
#include "capsule/tensor.h"

namespace memx {
namespace {

constexpr uint64_t kLengthSize = sizeof(uint64_t);

struct Header {
  std::vector<Tensor> tensors;
  /// Where the object under __metadata__ lies in the file, if there is one.
  uint64_t metadata_begin = 0;
  uint64_t metadata_end = 0;
};

// A pass that keeps nothing, so that a header past the limits is refused before the parser has
// spent memory on it.
Status check_limits(Cursor& cursor) {
  size_t depth = 0;
  size_t members = 0;
  size_t string_size = 0;
  bool in_string = false;
  bool escaped = false;
  for (std::string_view some; !(some = cursor.take_some()).empty();) {
    for (const char letter : some) {
      if (in_string) {
        in_string = escaped || letter != '"';
        escaped = !escaped && letter == '\\';
        if (depth == 1 && in_string && ++string_size > limits::kNameSize) {
          return over_limit("bytes in a tensor's name", limits::kNameSize);
        }
      } else if (letter == '"') {
        in_string = true;
        string_size = 0;
      } else if (letter == '{' || letter == '[') {
        if (++depth > limits::kNesting) return over_limit("levels of nesting", limits::kNesting);
      } else if (letter == '}' || letter == ']') {
        if (depth-- <= 1) return {};
      } else if (letter == ',' && depth == 1 && ++members > limits::kTensors) {
        return over_limit("tensors", limits::kTensors);
      }
    }
  }
  return {};
}

// Collects {"name": {"dtype": "", "shape": [], "data_offsets": [begin, end]}, ...} and passes over
// __metadata__ and unknown fields without keeping them.
class HeaderParser final : public nlohmann::json::json_sax_t {
 public:
  explicit HeaderParser(const Cursor& cursor) : cursor_(cursor) {}

  Result<Header> result() && {
    MEMX_TRY(status_);
    return std::move(header_);
  }

  bool null() override { return other_value(); }
  bool boolean(bool) override { return other_value(); }
  bool number_integer(number_integer_t) override { return other_value(); }
  bool number_float(number_float_t, const string_t&) override { return other_value(); }
  bool binary(binary_t&) override { return other_value(); }

  bool number_unsigned(number_unsigned_t value) override {
    if (ignoring() || depth_ != kInList) return other_value();
    if (field_ == kOffsets && offsets_.size() == 2) return other_value();
    if (field_ == kShape && tensor_.shape.size() == limits::kRank) {
      return refuse(fmt::format("has a rank above the limit of {}", limits::kRank));
    }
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

  bool start_object(size_t) override {
    if (depth_ == kInRoot && in_metadata_) header_.metadata_begin = cursor_.position() - 1;
    return enter(depth_ <= kInRoot);
  }
  bool start_array(size_t) override { return enter(depth_ == kInTensor && field_ != kDtype); }
  bool end_object() override {
    if (--depth_ != kInRoot) return true;
    if (!in_metadata_) return end_tensor();
    header_.metadata_end = cursor_.position();
    return true;
  }
  bool end_array() override {
    --depth_;
    return true;
  }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) override {
    status_ = fail(EINVAL, "the safetensors header is not valid JSON near byte {}",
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
    header_.tensors.push_back(std::move(tensor_));
    return status_.ok();
  }

  bool refuse(std::string_view problem) {
    status_ = bad_tensor(tensor_.name, problem);
    return false;
  }

  const Cursor& cursor_;
  Header header_;
  Status status_;
  size_t depth_ = 0;
  bool in_metadata_ = false;
  // Of the tensor being read. seen_ has a bit for each Field.
  Tensor tensor_;
  std::vector<uint64_t> offsets_;
  size_t field_ = kUnknown;
  unsigned seen_ = 0;
};

// Where the header ends and the data starts.
Result<uint64_t> read_data_start(const Contents& file) {
  if (file.size < kLengthSize) return truncated(kLengthSize, file.size).in(file.name);
  uint64_t length = 0;
  MEMX_TRY(file.read(0, format::writable_bytes_of(length)));
  if (length > limits::kJsonSize) {
    return over_limit("bytes in its header", limits::kJsonSize).in(file.name);
  }
  const uint64_t data_start = kLengthSize + length;
  if (data_start > file.size) return truncated(data_start, file.size).in(file.name);
  return data_start;
}

Result<Header> read_header(const Contents& file) {
  MEMX_ASSIGN(const uint64_t data_start, read_data_start(file));
  Cursor ahead(file, kLengthSize, data_start);
  MEMX_TRY(check_limits(ahead).in(file.name));
  MEMX_TRY(ahead.status());

  Cursor cursor(file, kLengthSize, data_start);
  std::istream stream(&cursor);
  HeaderParser parser(cursor);
  // The parser takes a NUL for the end, so padding with NULs needs nothing more.
  nlohmann::json::sax_parse(stream, &parser);
  MEMX_TRY(cursor.status());
  Result<Header> header = std::move(parser).result();
  MEMX_TRY(with_cure(header.status()).in(file.name));
  MEMX_TRY(with_cure(place_in_file(header->tensors, data_start, file.size)).in(file.name));
  return header;
}

}  // namespace

Result<std::vector<Tensor>> read_safetensors(const Contents& file) {
  MEMX_ASSIGN(Header header, read_header(file));
  return std::move(header.tensors);
}

Result<std::string> read_safetensors_metadata(const Contents& file) {
  MEMX_ASSIGN(const Header header, read_header(file));
  if (header.metadata_begin == header.metadata_end) return "{}";
  std::string json(header.metadata_end - header.metadata_begin, '\0');
  MEMX_TRY(file.read(header.metadata_begin, as_writable_bytes(std::span(json))));
  return json;
}

}  // namespace memx
