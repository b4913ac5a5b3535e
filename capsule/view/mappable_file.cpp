#include "capsule/view/mappable_file.h"

#include "capsule/source/gguf.h"
#include "capsule/source/kind.h"
#include "capsule/source/safetensors.h"

namespace memx {

std::optional<std::vector<Tensor>> find_tensors(const Contents& file) {
  const Result<Kind> kind = kind_of(file);
  if (!kind.ok() || (*kind != Kind::kGguf && *kind != Kind::kSafetensors)) return std::nullopt;
  Result<std::vector<Tensor>> tensors =
      *kind == Kind::kGguf ? read_gguf(file) : read_safetensors(file);
  if (tensors.ok()) return *std::move(tensors);
  // Tensors only guide read-ahead, and the program may know a later version of the format.
  return *kind == Kind::kGguf ? std::optional(std::vector<Tensor>()) : std::nullopt;
}

}  // namespace memx
