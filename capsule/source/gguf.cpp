#include "capsule/source/gguf.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "capsule/format.h"
#include "capsule/source/gguf_types.h"
#include "capsule/source/limits.h"
#include "capsule/source/placement.h"
#include "capsule/tensor.h"
#include "core/text.h"

namespace memx {
namespace {

enum class Type : uint32_t {
  // clang-format off
  kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64
  // clang-format on
};

// By Type. For a string or an array, the least that it takes.
constexpr uint64_t kValueSizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};
constexpr uint64_t kLeastPairSize = 13;
constexpr uint64_t kLeastTensorSize = 24;
// Stands for the size of a tensor of unknown type, until the offsets have given it.
constexpr uint64_t kUnknownSize = std::numeric_limits<uint64_t>::max();

uint64_t size_of(Type type) { return kValueSizes[static_cast<uint32_t>(type)]; }

// After its first failure it gives only zeros and empty strings. Loops must end on !ok().
class Input {
 public:
  explicit Input(const Contents& file) : file_(file), cursor_(file, 0, file.size) {}

  bool ok() const { return status_.ok(); }
  const Status& status() const { return status_; }
  uint64_t position() const { return cursor_.position(); }

  void refuse(const Status& why) {
    if (ok()) status_ = why.in(file_.name);
  }

  /// Whether the header can go on for `count` items of that size. A claim is tested before
  /// anything is allocated or read for it.
  bool has_room(uint64_t count, uint64_t size = 1) {
    if (count > (limits::kGgufHeaderSize - position()) / size) {
      refuse(over_limit("bytes in its header", limits::kGgufHeaderSize));
    } else if (const uint64_t end = position() + count * size; end > file_.size) {
      refuse(truncated(end, file_.size));
    }
    return ok();
  }

  void skip(uint64_t size) {
    if (has_room(size)) cursor_.skip(size);
  }

  template <class T>
  T number() {
    T value{};
    if (has_room(sizeof value)) read(&value, sizeof value);
    return ok() ? value : T{};
  }

  std::string text(uint64_t size) {
    std::string value(has_room(size) ? size : 0, '\0');
    read(value.data(), value.size());
    return value;
  }

  std::string name() {
    const auto size = number<uint64_t>();
    if (size > limits::kNameSize) refuse(over_limit("bytes in a name", limits::kNameSize));
    return text(size);
  }

  Type type() {
    const auto value = number<uint32_t>();
    if (value < std::size(kValueSizes)) return static_cast<Type>(value);
    refuse(with_cure(
        fail(EINVAL, "has a value of the unknown type {} near byte {}", value, position())));
    return Type::kU8;
  }

  /// Of an array at that depth: its items' type and their number.
  std::pair<Type, uint64_t> array(size_t depth) {
    if (depth == limits::kNesting) refuse(over_limit("levels of nesting", limits::kNesting));
    const Type items = type();
    const auto count = number<uint64_t>();
    return {items, has_room(count, size_of(items)) ? count : 0};
  }

 private:
  void read(void* out, size_t size) {
    cursor_.sgetn(static_cast<char*>(out), static_cast<std::streamsize>(size));
    if (ok()) status_ = cursor_.status();
  }

  const Contents& file_;
  Cursor cursor_;
  Status status_;
};

// NOLINTNEXTLINE(misc-no-recursion): Input::array() bounds the depth.
void skip_value(Input& in, Type type, size_t depth = 0) {
  if (type != Type::kArray) {
    in.skip(type == Type::kString ? in.number<uint64_t>() : size_of(type));
    return;
  }
  const auto [items, count] = in.array(depth);
  if (items != Type::kString && items != Type::kArray) {
    in.skip(count * size_of(items));
    return;
  }
  for (uint64_t i = 0; i < count && in.ok(); ++i) skip_value(in, items, depth + 1);
}

// A number that is not finite becomes null, and invalid UTF-8 U+FFFD.
std::string json_of(const nlohmann::json& scalar) {
  return scalar.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string json_of_scalar(Input& in, Type type) {
  switch (type) {
      // clang-format off
    case Type::kU8: return json_of(in.number<uint8_t>());
    case Type::kI8: return json_of(in.number<int8_t>());
    case Type::kU16: return json_of(in.number<uint16_t>());
    case Type::kI16: return json_of(in.number<int16_t>());
    case Type::kU32: return json_of(in.number<uint32_t>());
    case Type::kI32: return json_of(in.number<int32_t>());
    case Type::kU64: return json_of(in.number<uint64_t>());
    case Type::kI64: return json_of(in.number<int64_t>());
    case Type::kF32: return json_of(in.number<float>());
    case Type::kF64: return json_of(in.number<double>());
    case Type::kBool: return json_of(in.number<uint8_t>() != 0);
    default: return json_of(in.text(in.number<uint64_t>()));
      // clang-format on
  }
}

// Value by value: a tree would take many times the header's size, and its destructor allocates.
// NOLINTNEXTLINE(misc-no-recursion): Input::array() bounds the depth.
void append_json(Input& in, Type type, std::string& json, size_t depth = 0) {
  if (type != Type::kArray) {
    json += json_of_scalar(in, type);
    return;
  }
  const auto [items, count] = in.array(depth);
  json += '[';
  for (uint64_t i = 0; i < count && in.ok(); ++i) {
    if (i > 0) json += ',';
    append_json(in, items, json, depth + 1);
  }
  json += ']';
}

// Writers disagree on the width of these, so any integer will do.
uint64_t read_count(Input& in, Type type, std::string_view key, uint64_t least) {
  const std::optional<uint64_t> value =
      type == Type::kArray ? std::nullopt : text::number(json_of_scalar(in, type));
  if (value && *value >= least && *value <= std::numeric_limits<uint32_t>::max()) return *value;
  in.refuse(with_cure(fail(EINVAL, "has an invalid {}", key)));
  return least;
}

struct Counts {
  uint64_t tensors;
  uint64_t pairs;
};

Counts read_start(Input& in) {
  in.skip(4);
  const auto version = in.number<uint32_t>();
  if (version != 0 && version % (1 << 16) == 0) {
    in.refuse(fail(EINVAL,
                   "is a big-endian GGUF file; download the little-endian one, or convert it with "
                   "`gguf-convert-endian FILE little`"));
  } else if (version < 2) {
    in.refuse(fail(EINVAL,
                   "is GGUF version {}, and memx reads 2 and 3; download a newer file, or convert "
                   "the model again with llama.cpp",
                   version));
  } else if (version > 3) {
    in.refuse(fail(EINVAL, "is GGUF version {}, and memx reads 2 and 3; upgrade memx", version));
  }
  const Counts counts{in.number<uint64_t>(), in.number<uint64_t>()};
  if (counts.tensors > limits::kTensors) in.refuse(over_limit("tensors", limits::kTensors));
  in.has_room(counts.pairs, kLeastPairSize);
  in.has_room(counts.tensors, kLeastTensorSize);
  return counts;
}

GgufKeys read_keys(Input& in, uint64_t pairs) {
  GgufKeys keys;
  for (uint64_t i = 0; i < pairs && in.ok(); ++i) {
    const std::string key = in.name();
    const Type type = in.type();
    if (key == "general.alignment") {
      keys.alignment = read_count(in, type, key, 1);
    } else if (key == "split.no") {
      keys.part = read_count(in, type, key, 0);
    } else if (key == "split.count") {
      keys.parts = read_count(in, type, key, 0);
    } else if (key == "split.tensors.count") {
      keys.tensors_in_all_parts = read_count(in, type, key, 0);
    } else {
      skip_value(in, type);
    }
  }
  return keys;
}

Status set_type(Tensor& tensor, uint32_t number) {
  const GgufType* type = GgufType::find(number);
  const bool empty = std::ranges::count(tensor.shape, 0U) != 0;
  if (type == nullptr) {
    tensor.dtype = fmt::format("GGML_TYPE_{}", number);
    tensor.size = empty ? 0 : kUnknownSize;
    return {};
  }
  tensor.dtype = type->name;
  if ((tensor.shape.empty() ? 1 : tensor.shape.back()) % type->block_elements != 0) {
    return bad_tensor(tensor.name, fmt::format("has rows that end inside a {} block", type->name));
  }
  uint64_t elements = empty ? 0 : 1;
  for (const uint64_t extent : tensor.shape) {
    // No type takes more than 8 bytes for an element.
    if (__builtin_mul_overflow(elements, extent, &elements) ||
        elements > format::kMaxFileSize / 8) {
      return bad_tensor(tensor.name, "has a shape that is too large for any file");
    }
  }
  tensor.size = elements / type->block_elements * type->block_bytes;
  return {};
}

Tensor read_tensor(Input& in) {
  Tensor tensor;
  tensor.name = in.name();
  const auto rank = in.number<uint32_t>();
  if (rank > limits::kRank) in.refuse(over_limit("dimensions in a tensor", limits::kRank));
  tensor.shape.resize(in.ok() ? rank : 0);
  for (uint64_t& extent : tensor.shape) extent = in.number<uint64_t>();
  std::ranges::reverse(tensor.shape);
  in.refuse(with_cure(set_type(tensor, in.number<uint32_t>())));
  tensor.offset = in.number<uint64_t>();
  if (tensor.offset > format::kMaxFileSize) {
    in.refuse(with_cure(bad_tensor(tensor.name, "has an offset that is out of range")));
  }
  return tensor;
}

// The gguf package pads every part of a split model alike, but says how only in the first.
bool is_laid_out_with(uint64_t alignment, const std::vector<Tensor>& tensors, uint64_t header_end,
                      uint64_t file_size) {
  uint64_t end = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.offset % alignment != 0) return false;
    if (tensor.size != kUnknownSize) end = std::max(end, tensor.offset + tensor.size);
  }
  const uint64_t data_size = left_after(file_size, round_up(header_end, alignment));
  return data_size == end || data_size == round_up(end, alignment);
}

// A tensor of unknown type reaches to the next one, padding included.
void size_from_offsets(std::vector<Tensor>& tensors, uint64_t data_size) {
  std::vector<uint64_t> starts;
  for (const Tensor& tensor : tensors) {
    if (tensor.size != 0) starts.push_back(tensor.offset);
  }
  std::ranges::sort(starts);
  for (Tensor& tensor : tensors) {
    if (tensor.size != kUnknownSize) continue;
    const auto next = std::ranges::upper_bound(starts, tensor.offset);
    // At least a byte, so that a file that ends before it counts as truncated.
    tensor.size =
        std::max<uint64_t>(left_after(next == starts.end() ? data_size : *next, tensor.offset), 1);
  }
}

}  // namespace

Result<GgufKeys> read_gguf_keys(const Contents& file) {
  Input in(file);
  const GgufKeys keys = read_keys(in, read_start(in).pairs);
  MEMX_TRY(in.status());
  return keys;
}

Result<std::vector<Tensor>> read_gguf(const Contents& file, uint64_t first_alignment) {
  Input in(file);
  const Counts counts = read_start(in);
  std::optional<uint64_t> alignment = read_keys(in, counts.pairs).alignment;
  std::vector<Tensor> tensors;
  for (uint64_t i = 0; i < counts.tensors && in.ok(); ++i) {
    tensors.push_back(read_tensor(in));
  }
  MEMX_TRY(in.status());

  if (!alignment && is_laid_out_with(first_alignment, tensors, in.position(), file.size)) {
    alignment = first_alignment;
  }
  uint64_t data_start = round_up(in.position(), alignment.value_or(kDefaultGgufAlignment));
  const uint64_t data_size = left_after(file.size, data_start);
  size_from_offsets(tensors, data_size);
  // Without padding at the end, an empty tensor may be placed past it.
  for (Tensor& tensor : tensors) {
    if (tensor.size == 0) tensor.offset = std::min(tensor.offset, data_size);
  }
  if (std::ranges::all_of(tensors, [](const Tensor& t) { return t.size == 0; })) {
    data_start = std::min(data_start, file.size);
  }
  MEMX_TRY(with_cure(place_in_file(tensors, data_start, file.size)).in(file.name));
  return tensors;
}

Result<std::string> read_gguf_metadata(const Contents& file) {
  Input in(file);
  const Counts counts = read_start(in);
  std::string json = "{";
  for (uint64_t i = 0; i < counts.pairs && in.ok(); ++i) {
    if (i > 0) json += ',';
    json += json_of(in.name());
    json += ':';
    append_json(in, in.type(), json);
  }
  MEMX_TRY(in.status());
  json += '}';
  return json;
}

}  // namespace memx
