// The order in which a forward pass is likely to use tensors, judged by their names.
#pragma once

#include <string>
#include <string_view>

namespace memx {

/// Keys compare as: embeddings, the numbered layers in numeric order, the rest, the head. Within a
/// layer, attention comes before the MLP, each after its norm. Names with the same component
/// before a "/" stay together. A layer's experts lie as they do once a framework has fused them:
/// each one's gate and up projection in turn, and then all the down projections.
std::string layer_order_key(std::string_view name);

/// The name up to its last numbered part: "model.layers.7" for "model.layers.7.mlp.up_proj.weight".
/// Empty if it has none.
std::string_view layer_of(std::string_view name);

}  // namespace memx
