// The times that plan predicts are checked in bench/.
#include "tests/tools/capsule_tool.h"

namespace memx::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using Plan = Tool;

double number(const json& value) { return value.get<double>(); }

TEST_F(Plan, KnowsTheSizeOfASmallModelThatFits) {
  for (const char* effort : {"default", "max"}) {
    const json plan = json_of({"plan", "m.safetensors", "--budget", "64M", "--effort", effort});
    EXPECT_THAT(names(), testing::ElementsAre("m.safetensors"));
    const json built = json_of({"build", "m.safetensors", "-o", "m.memx", "--effort", effort});
    fs::remove(dir / "m.memx");
    EXPECT_EQ(plan["capsule_bytes"], built["capsule_bytes"]);
    EXPECT_EQ(plan["disk_bytes"], 0);
    EXPECT_THAT(plan["advice"].dump(), HasSubstr("plain mmap would do as well"));
  }
}

TEST_F(Plan, SamplesALargerModelAndAllowsForItsDuplicates) {
  const std::vector<std::byte> embeddings = bf16_weights(24 * kMiB, 1);
  write_tensors("m.safetensors", "BF16", {embeddings, random_bytes(8 * kMiB, 2), embeddings});
  // A file's other bytes are packed too, which makes this one far larger than a sample.
  fs::resize_file(dir / "m.safetensors", 400 * kMiB);
  const json plan = json_of({"plan", "m.safetensors", "--budget", "128M"});
  const json built = json_of({"build", "m.safetensors", "-o", "m.memx"});
  EXPECT_NEAR(number(plan["ratio"]) / number(built["ratio"]), 1, 0.03);
}

TEST_F(Plan, PredictsWhatAPassReadsFromTheDisk) {
  write_generated_model(dir / "m.safetensors", transformer_tensors(12));
  build();
  const json scan = json_of({"scan", "m.memx", "--budget", "64M", "--passes", "6"});
  const double size = number(scan["tensor_bytes"]);
  for (const char* model : {"m.safetensors", "m.memx"}) {
    const json plan = json_of({"plan", model, "--budget", "64M"});
    EXPECT_EQ(
        number(plan["resident_bytes"]) + number(plan["pool_bytes"]) + number(plan["disk_bytes"]),
        size);
    EXPECT_LT(number(plan["resident_bytes"]) + number(plan["pool_stored_bytes"]), 64 * kMiB);
    // How much is pooled depends on the speeds of the moment, so the margin is a whole pool's
    // worth.
    EXPECT_NEAR(number(plan["disk_bytes"]),
                number(scan["passes"][5]["disk_read_bytes"]) * number(plan["ratio"]), 30 * kMiB);
    EXPECT_GT(number(plan["pass_seconds"]), 0);
    EXPECT_EQ(plan["advice"], json::array());
  }
}

TEST_F(Plan, PredictsWhereMultipliedMatricesLie) {
  EXPECT_TRUE(json_of({"plan", "m.safetensors"})["multiply_pass_seconds"].is_null());
  constexpr double kSize = 64 * kMiB;
  write_model("m.safetensors",
              R"({"w":{"dtype":"BF16","shape":[16384,2048],"data_offsets":[0,67108864]}})",
              bf16_weights(64 * kMiB, 1), 64 * kMiB);
  const json fitting = json_of({"plan", "m.safetensors", "--budget", "64M"});
  EXPECT_FALSE(fitting["fits"]);
  EXPECT_EQ(fitting["multiply_disk_bytes"], 0);
  EXPECT_NEAR(number(fitting["multiply_pool_stored_bytes"]) / kSize, 0.752, 0.005);

  const json half = json_of({"plan", "m.safetensors", "--budget", "32M"});
  EXPECT_EQ(number(half["multiply_pool_bytes"]) + number(half["multiply_disk_bytes"]), kSize);
  EXPECT_THAT(number(half["multiply_pool_stored_bytes"]) / kMiB,
              testing::AllOf(testing::Gt(12), testing::Lt(24)));
}

TEST_F(Plan, SaysWhenCompressionWillNotHelp) {
  write_tensors("m.safetensors", "I16", {random_bytes(24 * kMiB, 1)});
  const Outcome plan = run({"plan", "m.safetensors", "--budget", "16MiB"});
  EXPECT_THAT(plan, exits(0, "advice   compression will not help"));
  EXPECT_THAT(plan.out, HasSubstr("ratio    0.999"));
}

TEST_F(Plan, MeasuresTheDiskThatTheWeightsAreOn) {
  for (const char* folder : {"model", "elsewhere"}) fs::create_directory(dir / folder);
  write_tensors("elsewhere/weights", "I16", {random_bytes(20 * kMiB, 1)});
  fs::create_symlink("../elsewhere/weights", dir / "model/model.safetensors");
  write_file(dir / "model/config.json", "{}");
  EXPECT_THAT(run({"plan", "model", "--budget", "16MiB"}), exits(0, "/elsewhere\n"));
}

TEST_F(Plan, TakesAModelWithoutTensorsAndRefusesBadInput) {
  write_model("empty", "{}", {}, 0);
  EXPECT_EQ(json_of({"plan", "empty"})["resident_bytes"], 0);
  EXPECT_THAT(run({"plan", "m.safetensors", "--budget", "1M"}), exits(1, "minimum of 16"));
  EXPECT_THAT(run({"plan", "m.safetensors", "--budget", "lots"}), exits(1, "512MiB"));
  EXPECT_THAT(run({"plan", "absent"}), exits(1, "absent"));
}

}  // namespace
}  // namespace memx::test
