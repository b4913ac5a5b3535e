// What can be said about a tensor from its description.
#pragma once

#include "capsule/image.h"

namespace memx {

/// Tensors smaller than a page start at multiples of this.
inline constexpr size_t kTensorAlignment = 64;

/// Element::kBytes for a dtype that is unknown or has no codec of its own.
Element element_of(std::string_view dtype);

/// EINVAL if the dtype is known and the shape does not come to the tensor's size.
Status check_shape(const Tensor& tensor);

/// EINVAL, with a message that leads with the tensor's name.
Status bad_tensor(std::string_view name, std::string_view problem);

/// EINVAL if a name occurs twice.
Status check_distinct(std::vector<std::string_view> tensor_names);

/// The memory that the descriptions take.
size_t footprint_of(const std::vector<Tensor>& tensors);

}  // namespace memx
