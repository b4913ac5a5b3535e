#include "capsule/layout.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "capsule/layer_order.h"
#include "capsule/printable.h"

namespace memx {
namespace {

using testing::ElementsAre;
using testing::Pair;

void expect_order(const std::vector<std::string>& expected) {
  std::vector<std::string> names = expected;
  std::ranges::sort(names);
  std::ranges::sort(names, {}, layer_order_key);
  EXPECT_EQ(names, expected);
}

TEST(LayerOrder, FollowsLlama) {
  expect_order({"model.embed_tokens.weight", "model.layers.2.input_layernorm.weight",
                "model.layers.2.self_attn.q_proj.weight", "model.layers.2.self_attn.k_proj.weight",
                "model.layers.2.self_attn.v_proj.weight", "model.layers.2.self_attn.o_proj.weight",
                "model.layers.2.post_attention_layernorm.weight",
                "model.layers.2.mlp.gate_proj.weight", "model.layers.2.mlp.up_proj.weight",
                "model.layers.2.mlp.down_proj.weight", "model.layers.10.input_layernorm.weight",
                "model.norm.weight", "lm_head.weight"});
}

TEST(LayerOrder, FollowsGpt2) {
  expect_order({"wpe.weight", "wte.weight", "h.9.ln_1.weight", "h.9.attn.c_attn.weight",
                "h.9.attn.c_proj.weight", "h.9.ln_2.weight", "h.9.mlp.c_fc.weight",
                "h.9.mlp.c_proj.weight", "h.11.ln_1.weight", "ln_f.weight"});
}

TEST(LayerOrder, HasExpertsAsTheyAreFused) {
  expect_order({"l.1.mlp.gate.weight", "l.1.mlp.experts.2.gate_proj.weight",
                "l.1.mlp.experts.2.up_proj.weight", "l.1.mlp.experts.10.gate_proj.weight",
                "l.1.mlp.experts.10.up_proj.weight", "l.1.mlp.experts.2.down_proj.weight",
                "l.1.mlp.experts.10.down_proj.weight", "l.1.mlp.experts.2.up_proj.weight_scale",
                "l.2.moe.experts.0.w1.weight", "l.2.moe.experts.0.w3.weight",
                "l.2.moe.experts.1.w1.weight", "l.2.moe.experts.0.w2.weight"});
}

TEST(LayerOrder, ComparesNumbersOfAnyLength) {
  expect_order({"t1", "t02", "t10", "t99999999999999999999", "t100000000000000000000"});
}

auto places(std::vector<Tensor> tensors) {
  std::vector<std::pair<std::string, uint64_t>> result;
  const Layout layout = Layout::of(std::move(tensors));
  result.reserve(layout.tensors.size());
  for (const Tensor& tensor : layout.tensors) result.emplace_back(tensor.name, tensor.offset);
  return result;
}

Tensor sized(std::string name, uint64_t size) { return {std::move(name), "", {}, 0, size}; }

TEST(Layout, KeepsSmallTensorsWithTheirLayer) {
  EXPECT_THAT(places({sized("h.1.ln_1", 1), sized("h.0.ln_2", 1), sized("h.0.ln_1", 65),
                      sized("h.0.attn", kPageSize + 1), sized("h.2.ln_1", 1)}),
              ElementsAre(Pair("h.0.ln_1", 0), Pair("h.0.ln_2", 128), Pair("h.0.attn", kPageSize),
                          Pair("h.1.ln_1", 3 * kPageSize), Pair("h.2.ln_1", 3 * kPageSize + 64)));
}

TEST(Printable, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("a\x1b[2J\n\x7f"), R"(a\x1b[2J\x0a\x7f)");
  EXPECT_EQ(printable("\xc2\x9b \x9b \xc0\x9b \xe9\x87"), R"(\xc2\x9b \x9b \xc0\x9b \xe9\x87)");
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'}), R"(\xe2\x80\xae)");
  EXPECT_EQ(printable(R"(é 重み 🙂 \x1b)"), R"(é 重み 🙂 \x1b)");
}

TEST(Printable, KeepsExactlyWhatIsValidUtf8) {
  // The first and the last of each length, those beside the surrogates, and a byte order mark.
  for (const char* valid : {"\u00a0", "\u07ff", "\u0800", "\ud7ff", "\ue000", "\ufeffa", "\uffff",
                            "\U00010000", "\U0010ffff"}) {
    EXPECT_EQ(printable(valid), valid);
  }
  EXPECT_EQ(printable("\xc1\x81 \xe0\x9f\xbf"), R"(\xc1\x81 \xe0\x9f\xbf)") << "overlong";
  EXPECT_EQ(printable("\xf0\x8f\xbf\xbf"), R"(\xf0\x8f\xbf\xbf)") << "overlong";
  EXPECT_EQ(printable("\xed\xa0\x80\xed\xbf\xbf"), R"(\xed\xa0\x80\xed\xbf\xbf)") << "surrogates";
  EXPECT_EQ(printable("\xf4\x90\x80\x80\xff"), R"(\xf4\x90\x80\x80\xff)") << "too large";
  EXPECT_EQ(printable("\xf0\x9f\x99é"), R"(\xf0\x9f\x99é)") << "cut short";
}

}  // namespace
}  // namespace memx
