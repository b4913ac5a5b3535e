#include "capsule/source/kind.h"

#include <algorithm>
#include <cstring>

#include "capsule/format.h"
#include "core/text.h"

namespace memx {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kHeadSize = 1024;

bool starts_with_any(std::string_view head, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](auto start) { return head.starts_with(start); });
}

// There is no magic number: only a length of modest size, and then a JSON object.
bool is_safetensors(std::string_view head) {
  uint64_t length = 0;
  std::memcpy(&length, head.data(), std::min(head.size(), sizeof length));
  if (head.size() <= sizeof length) return head.size() >= 4 && length != 0 && length < 16 * kMiB;
  return length < uint64_t{1} << 40 && text::trim(head.substr(sizeof length)).starts_with('{');
}

Kind kind_of_text(std::string_view head) {
  std::string letters = text::lower_case(head);
  // An index in UTF-16 must be refused, not passed over. Without its zeros it can be told.
  if (starts_with_any(head, {"\xff\xfe", "\xfe\xff"})) std::erase(letters.erase(0, 2), '\0');
  const std::string_view start = text::trim(letters);
  const auto mentions = [&](std::string_view word) { return start.find(word) != start.npos; };
  if (start.starts_with("version https://") && mentions("oid ")) return Kind::kLfsPointer;
  if (start.starts_with('<') || starts_with_any(start, {"{\"error\"", "entry not found"}) ||
      starts_with_any(start, {"invalid username or password", "access to model "})) {
    return Kind::kWebPage;
  }
  if (!starts_with_any(start, {"{", "["})) return Kind::kOther;
  return mentions("\"weight_map\"") ? Kind::kIndex : Kind::kJson;
}

Kind kind_of_head(std::string_view head) {
  if (head.empty()) return Kind::kEmpty;
  // A capsule that was cut inside its magic is still a capsule.
  const std::string_view magic(format::kMagic.data(), format::kMagic.size());
  if (magic.starts_with(head.substr(0, magic.size()))) return Kind::kCapsule;
  if (head.starts_with("GGUF")) return Kind::kGguf;
  // Before the rest, since its length can begin with any bytes.
  if (is_safetensors(head)) return Kind::kSafetensors;
  if (head.find_first_not_of('\0') == head.npos) return Kind::kZeros;
  if (starts_with_any(head, {"lmgg", "fmgg", "tjgg"})) return Kind::kGgml;
  if (starts_with_any(head, {"\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05"})) return Kind::kPickle;
  if (head.starts_with("PK\x03\x04")) {
    return head.find("data.pkl") != head.npos ? Kind::kPickle : Kind::kArchive;
  }
  if (starts_with_any(head, {"\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd\x37zXZ\0"sv})) {
    return Kind::kArchive;
  }
  return kind_of_text(head);
}

}  // namespace

Result<Kind> kind_of(const Contents& contents) {
  std::string head(std::min(contents.size, kHeadSize), '\0');
  MEMX_TRY(contents.read(0, as_writable_bytes(std::span(head))));
  return kind_of_head(head);
}

Status refusal_of(Kind kind) {
  switch (kind) {
    case Kind::kEmpty:
      return fail(EIO, "the file is empty; copy or download it again");
    case Kind::kZeros:
      return fail(EINVAL,
                  "not a safetensors file, a GGUF file or a capsule: it begins with zeros, as an "
                  "unfinished download does; download it again");
    case Kind::kLfsPointer:
      return fail(EINVAL, "is a Git LFS pointer, not the model; fetch that with `git lfs pull`");
    case Kind::kWebPage:
      return fail(EINVAL,
                  "is a web page or a server's error message, not the model; download it again "
                  "from the file's own link (/resolve/ in place of /blob/), logged in if the model "
                  "is gated");
    case Kind::kPickle:
      return fail(EINVAL,
                  "is a pickle checkpoint, which memx never loads because that can run code; "
                  "download the safetensors version, or convert it with "
                  "safetensors.torch.save_file(torch.load(FILE, weights_only=True), OUTPUT)");
    case Kind::kArchive:
      return fail(EINVAL, "is a compressed archive, not a model; unpack it first");
    case Kind::kGgml:
      return fail(EINVAL,
                  "is in the GGML format that came before GGUF; download a GGUF version, or "
                  "convert it with llama.cpp");
    default:
      return fail(EINVAL,
                  "not a safetensors file, a GGUF file or a capsule; download the model in one of "
                  "these formats");
  }
}

}  // namespace memx
