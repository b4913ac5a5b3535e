#include "capsule/layer_order.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace memx {
namespace {

constexpr std::string_view kDigits = "0123456789";

// Parts of names, in the order they run. Only siblings are ever compared, so one list serves for
// every depth. "?" stands for all that are not listed.
constexpr std::string_view kSteps =
    "encoder.decoder."
    "input_layernorm.ln_1.ln1.norm1.layer_norm1.layernorm_before.attention_norm.attn_norm."
    "self_attn_layer_norm."
    "self_attn.self_attention.attention.attn.attn1.self."
    "c_attn.qkv.qkv_proj.query_key_value.attn_qkv.q_a_proj.q_a_layernorm.q_b_proj."
    "q_proj.query.wq.to_q.attn_q.q.q_norm.kv_a_proj_with_mqa.kv_a_layernorm.kv_b_proj."
    "k_proj.key.wk.to_k.attn_k.k.k_norm.v_proj.value.wv.to_v.attn_v.v."
    "o_proj.out_proj.to_out.attn_output.o."
    "post_attention_layernorm.ln_2.ln2.norm2.layer_norm2.layernorm_after.attn2.encoder_attn.norm3."
    "pre_feedforward_layernorm.ffn_norm."
    "?."
    "mlp.feed_forward.ffn.ff.block_sparse_moe.intermediate.router.gate.ffn_gate_inp.experts."
    "gate_proj.gate_up_proj.ffn_gate.w1.wi.c_fc.fc1.dense_h_to_4h.up_proj.ffn_up.w3."
    "down_proj.ffn_down.w2.wo.c_proj.fc2.dense_4h_to_h.output.post_feedforward_layernorm";

std::vector<std::string_view> parts_of(std::string_view name) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= name.size(); start += parts.back().size() + 1) {
    parts.push_back(name.substr(start, name.find('.', start) - start));
  }
  return parts;
}

char step_of(std::string_view part) {
  static const auto steps = [] {
    std::unordered_map<std::string_view, char> table;
    for (const std::string_view step : parts_of(kSteps)) {
      table.emplace(step, static_cast<char>(table.size()));
    }
    return table;
  }();
  const auto found = steps.find(part);
  return found == steps.end() ? steps.at("?") : found->second;
}

enum class Stage : char { kEmbedding, kLayer, kRest, kHead };

Stage stage_of(std::string_view name) {
  const auto mentions = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; });
  };
  if (mentions({"lm_head", "embed_out", "classifier"}) || name.starts_with("output.") ||
      name.starts_with("head.")) {
    return Stage::kHead;
  }
  if (!layer_of(name).empty()) return Stage::kLayer;
  return mentions({"embed", "embd", "wte", "wpe"}) ? Stage::kEmbedding : Stage::kRest;
}

// Leads each number with its length, so that 2 sorts before 10.
void append_naturally(std::string_view text, std::string& key) {
  while (!text.empty()) {
    std::string_view number = text.substr(0, text.find_first_not_of(kDigits));
    if (number.empty()) {
      key += text.front();
      text.remove_prefix(1);
      continue;
    }
    text.remove_prefix(number.size());
    while (number.starts_with('0')) number.remove_prefix(1);
    key += '0';
    key += static_cast<char>(std::min<size_t>(number.size(), 255));
    key += number;
  }
}

bool is_number(std::string_view part) {
  return !part.empty() && part.find_first_not_of(kDigits) == part.npos;
}

// "experts.3.up_proj.weight" sorts as "experts.weight.up_proj.3.up_proj", and so does the gate.
void group_experts(std::vector<std::string_view>& parts) {
  if (parts.size() < 4) return;
  const auto last = parts.end() - 1;
  if (last[-3] != "experts" || !is_number(last[-2])) return;
  const std::string_view group = step_of(last[-1]) < step_of("down_proj") ? "up_proj" : "down_proj";
  std::rotate(last - 2, last, parts.end());
  parts.insert(last - 1, group);
}

}  // namespace

std::string layer_order_key(std::string_view name) {
  // A pipeline runs one component at a time, so each has its tensors together.
  const std::string_view component = name.substr(0, name.find('/') + 1);
  name.remove_prefix(component.size());
  std::string key;
  append_naturally(component, key);
  key += '\0';
  key += static_cast<char>(stage_of(name));
  std::vector<std::string_view> parts = parts_of(name);
  group_experts(parts);
  for (const std::string_view part : parts) {
    key += step_of(part);
    append_naturally(part, key);
    key += '\0';
  }
  return key;
}

std::string_view layer_of(std::string_view name) {
  std::string_view layer;
  for (const std::string_view part : parts_of(name)) {
    if (is_number(part)) layer = {name.begin(), part.end()};
  }
  return layer;
}

}  // namespace memx
