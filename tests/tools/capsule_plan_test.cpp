// The times that plan predicts are checked in bench/.
#include <algorithm>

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
    EXPECT_EQ(plan["pool_bytes"], 0);
    EXPECT_EQ(plan["resident_bytes"], json_of({"info", "m.safetensors"})["dtypes"][0]["bytes"]);
    // Nothing is paged, so each way takes the time of plain memory.
    EXPECT_EQ(number(plan["pass_seconds"]), number(plan["memory_pass_seconds"]));
    EXPECT_EQ(number(plan["source_pass_seconds"]), number(plan["memory_pass_seconds"]));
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

// Two things follow the speeds of the moment: the pool, and the room for reading ahead. Noise is
// never pooled, and with so little missing that room stays at its least.
TEST_F(Plan, PredictsWhatAPassReadsFromTheDisk) {
  write_tensors("m.safetensors", "I16", {random_bytes(72 * kMiB, 1)});
  build();
  constexpr size_t kSettling = 5;
  const json passes = json_of({"scan", "m.memx", "--budget", "64M", "--passes", "20"})["passes"];
  std::vector<double> reads;
  for (size_t pass = kSettling; pass < passes.size(); ++pass) {
    reads.push_back(number(passes[pass]["disk_read_bytes"]));
  }
  std::ranges::sort(reads);
  for (const char* model : {"m.safetensors", "m.memx"}) {
    const json plan = json_of({"plan", model, "--budget", "64M"});
    EXPECT_EQ(plan["pool_bytes"], 0);
    EXPECT_EQ(number(plan["resident_bytes"]) + number(plan["disk_bytes"]), 72 * kMiB);
    EXPECT_NEAR(number(plan["disk_bytes"]), reads[reads.size() / 2], 2.5 * kFrameSize);
  }
}

TEST_F(Plan, TakesThePoolOutOfWhatIsResident) {
  write_tensors("noise", "I16", {random_bytes(48 * kMiB, 1)});
  const double kept = number(json_of({"plan", "noise", "--budget", "32M"})["resident_bytes"]);
  write_tensors("m.safetensors", "BF16", {bf16_weights(48 * kMiB, 1)});
  build();
  for (const char* model : {"m.safetensors", "m.memx"}) {
    const json plan = json_of({"plan", model, "--budget", "32M"});
    const double resident = number(plan["resident_bytes"]);
    const double pooled = number(plan["pool_bytes"]);
    const double pool_size = number(plan["pool_stored_bytes"]);
    EXPECT_EQ(resident + pool_size, kept);
    EXPECT_EQ(resident + pooled + number(plan["disk_bytes"]), 48 * kMiB);
    EXPECT_NEAR(pooled, pool_size * number(plan["ratio"]), 0.03 * pooled);
    EXPECT_EQ(plan["source_pass_seconds"].is_null(), model == std::string_view("m.memx"));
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
  EXPECT_NEAR(number(half["multiply_pool_stored_bytes"]) / number(half["multiply_pool_bytes"]),
              0.752, 0.005);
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
  EXPECT_THAT(run({"plan", "absent"}), exits(1, "absent: cannot open"));
}

}  // namespace
}  // namespace memx::test
