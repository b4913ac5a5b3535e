// Feeds whose tensors are in the pager: in files, in the pool, resident or changed.
#include <thread>

#include "capsule/build.h"
#include "capsule/capsule_writer.h"
#include "capsule/tensor.h"
#include "gpu/feed/packer.h"
#include "tests/gpu/feed/fixture.h"
#include "tests/support/scratch_dir.h"
#include "uffd/pager.h"

namespace memx::test {
namespace {

class FeedSources : public OnFeed {
 protected:
  void SetUp() override {
    OnFeed::SetUp();
    pager = must(Pager::create({.budget = 2 * kMinimumBudget, .spill_dir = dir.path()}));
    set_budget(32);
  }

  /// Fills `tensors` with what the CPU reads there.
  void open(const std::string& path) {
    std::unique_ptr<Image> image = must(open_image(path));
    const std::vector<Tensor> described = image->tensors();
    space = must(pager->map_image(std::move(image), true));
    tensors.clear();
    sources.clear();
    for (const Tensor& tensor : described) {
      std::ignore = space->read(tensor.offset, tensors.emplace_back(tensor.size));
      sources.push_back(
          {space->data() + tensor.offset, tensor.size, element_of(tensor.dtype), space.get()});
    }
  }

  std::string generated(bool as_capsule) {
    std::vector<GeneratedTensor> list;
    for (const Data& each : layers_of_weights(16)) {
      list.push_back({fmt::format("layers.{}.w{}", list.size() / 4, list.size()), each.size()});
    }
    write_generated_model(dir / "model.safetensors", list);
    if (!as_capsule) return dir / "model.safetensors";
    must(build_capsule(dir / "model.safetensors", dir / "model.memx"));
    return dir / "model.memx";
  }

  /// A capsule of one BF16 tensor with these pages, the last cut short.
  std::string capsule_of(const std::vector<std::pair<Codec, Data>>& pages) {
    CapsuleWriter writer = must(CapsuleWriter::create(dir / "made.memx", sys::Existing::kRefuse));
    for (const auto& [codec, bytes] : pages) EXPECT_OK(writer.append({codec, bytes}));
    const uint64_t size = pages.size() * kPageSize - 10;
    writer.add_tensor({"weights", "BF16", {size / 2}, 0, size});
    must(writer.finish());
    return dir / "made.memx";
  }

  std::unique_ptr<Feed> bind_sources(uint64_t pool_bytes, bool use_kernel = true) {
    gpu::FeedOptions options = small_options();
    options.pool_bytes = pool_bytes;
    options.use_kernel = use_kernel;
    return must(Feed::create(device, sources, options));
  }

  void check_every_way() {
    for (int way = 0; way < 4; ++way) {
      const auto feed = bind_sources(way % 2 * kGiB, way < 2);
      reader->pass(*feed);
      ASSERT_OK(feed->vbar().set_watermark(0));
      reader->pass(*feed);
      reader->pass(*feed);
    }
  }

  ScratchDir dir;
  std::unique_ptr<Pager> pager;
  std::unique_ptr<Space> space;
  std::vector<gpu::HostTensor> sources;
};

std::pair<Codec, Data> encoded(const Data& plain, Hint hint) {
  Encoder encoder;
  const EncodedPage page = encoder.encode(plain, hint);
  return {page.codec, {page.bytes.begin(), page.bytes.end()}};
}

// The race that this guards against shows under ThreadSanitizer.
TEST_F(FeedSources, TwoThreadsPackTheSamePagesAlike) {
  open(generated(true));
  const size_t tensor =
      std::ranges::max_element(sources, {}, &gpu::HostTensor::size) - sources.begin();
  const size_t size = sources[tensor].size;
  const auto pack_with = [&](gpu::Packer& packer) {
    Data room(gpu::decode::batch_bound(divide_up(size, kPageSize)));
    const gpu::Packed packed =
        must(packer.pack(tensor, 0, size, gpu::Packer::Form::kAsStored, room));
    EXPECT_TRUE(packed.encoded);
    return Data(packed.bytes.begin(), packed.bytes.end());
  };
  gpu::Packer alone(sources);
  const Data expected = pack_with(alone);
  gpu::Packer shared(sources);
  const std::jthread other([&] { EXPECT_TRUE(pack_with(shared) == expected); });
  EXPECT_TRUE(pack_with(shared) == expected);
}

TEST_F(FeedSources, ACapsulesPagesCrossAsTheyAreStoredAndNeverBecomeResident) {
  MEMX_SKIP_WITHOUT_KERNEL();
  open(generated(true));
  const auto feed = bind_sources(0);
  const gpu::Uploader::Counters moved = moved_by_pass(*feed);
  EXPECT_LT(moved.sent_bytes * 13, moved.delivered_bytes * 10);
  EXPECT_EQ(pager->stats().resident_bytes, 0U);
}

TEST_F(FeedSources, APlainFileIsEncodedForThePoolAndThenNotReadAgain) {
  MEMX_SKIP_WITHOUT_KERNEL();
  open(generated(false));
  const auto feed = bind_sources(kGiB);
  for (int pass = 0; pass < 3; ++pass) reader->pass(*feed);
  const uint64_t read_before = pager->stats().disk_read_bytes;
  const gpu::Uploader::Counters moved = moved_by_pass(*feed);
  EXPECT_LT(moved.sent_bytes * 13, moved.delivered_bytes * 10);
  EXPECT_EQ(pager->stats().disk_read_bytes, read_before);
}

TEST_F(FeedSources, ChangedPagesGiveTheirPresentBytesWhereverTheyAre) {
  open(generated(true));
  const auto change = [&](size_t tensor) {
    const size_t at = tensors[tensor].size() / 2;
    const_cast<std::byte*>(sources[tensor].data)[at] = tensors[tensor][at] ^= std::byte{0x55};
  };
  const PageRange all = PageRange::covering(0, sources.back().data - space->data() + 1);
  for (size_t tensor = 0; tensor < tensors.size(); tensor += 3) change(tensor);
  space->sleep(all, Space::Depth::kDisk);
  must(pager->spill_pool());
  for (size_t tensor = 1; tensor < 20; tensor += 3) change(tensor);
  space->sleep(all, Space::Depth::kPool);
  change(62);
  check_every_way();
}

TEST_F(FeedSources, PagesOfEveryCodecMixInOneTensor) {
  const Data weights = bf16_weights(kPageSize, 1);
  Data sparse(kPageSize);
  sparse[77] = std::byte{1};
  Data short_raw = random_bytes(kPageSize, 2);
  short_raw.resize(1000);
  const std::vector<std::pair<Codec, Data>> pages{
      encoded(weights, {Element::kBf16, Role::kWeight}),
      encoded(weights, {Element::kBf16, Role::kWeight, 5}),
      {Codec::kRaw, short_raw},
      encoded(random_bytes(kPageSize, 3), {}),
      {Codec::kZero, {}},
      encoded(sparse, {Element::kBf16, Role::kWeight}),
      encoded(Data(kPageSize, std::byte{7}), {}),
      encoded(weights, {Element::kBf16, Role::kWeight}),
      encoded(weights, {Element::kBf16, Role::kWeight})};
  ASSERT_EQ(pages[1].first, Codec::kEntropy);
  ASSERT_EQ(pages[6].first, Codec::kLz4);
  open(capsule_of(pages));
  // Parts of it too, which start and end inside pages.
  for (const auto& [from, size] : {std::pair{6, 50'000}, {16'384, 40'001}, {32'768, 20}}) {
    tensors.emplace_back(&tensors[0][from], &tensors[0][from + size]);
    sources.push_back({sources[0].data + from, uint64_t(size), Element::kBf16, space.get()});
  }
  check_every_way();
}

TEST_F(FeedSources, AnInvalidPageWithAGoodChecksumNeverReachesTheDevice) {
  auto good = encoded(bf16_weights(kPageSize, 1), {Element::kBf16, Role::kWeight});
  auto bad = good;
  bad.second.pop_back();
  open(capsule_of({good, good, good, bad}));
  const auto feed = bind_sources(kGiB);
  gpu::cu::Address address = 0;
  for (const uint64_t watermark : {kGiB, uint64_t{0}, uint64_t{0}}) {
    ASSERT_OK(feed->vbar().set_watermark(watermark));
    EXPECT_THAT(feed->acquire({0, 1}, nullptr, &address), FailsWith(EIO, "not a valid tiered"));
  }
}

TEST_F(FeedSources, ADamagedFileFailsOnlyTheTensorThatIsDamaged) {
  const std::string path = generated(true);
  Data bytes = read_file(path);
  bytes[bytes.size() / 2] ^= std::byte{4};
  write_file(path, bytes);
  open(path);
  const auto feed = bind_sources(kGiB);
  size_t failures = 0;
  for (size_t step = 0; step < 2 * tensors.size(); ++step) {
    const TensorRun run{step % tensors.size(), 1};
    const gpu::cu::Stream stream = reader->next_stream();
    gpu::cu::Address address = 0;
    if (const Status status = feed->acquire(run, stream, &address); !status.ok()) {
      EXPECT_THAT(status, FailsWith(EIO, path));
      ++failures;
      continue;
    }
    EXPECT_OK(reader->queue(run, &address, stream));
    EXPECT_OK(feed->release(run, stream));
  }
  EXPECT_EQ(failures, 2U);
}

/// One tensor of six pieces and a bit, each large enough for a thread of its own.
class LargeTensor : public FeedSources {
 protected:
  void SetUp() override {
    FeedSources::SetUp();
    fake_cuda::reset(small_machine(512));
    reader.reset();
    device.reset();
    device = open_device();
    reader.emplace(*device, tensors);
    write_generated_model(dir / "model.safetensors", {{"weights", 6 * kMiB + 20'002}});
    must(build_capsule(dir / "model.safetensors", path));
    options.host_budget_bytes = 56 * kMiB;
  }

  std::string path = dir / "model.memx";
  gpu::FeedOptions options = small_options();
};

TEST_F(LargeTensor, IsPackedByThreadsForTheDeviceAndForAPoolThatHoldsPartOfIt) {
  open(path);
  options.pool_bytes = 2 * kMiB;
  for (const bool use_kernel : {true, false}) {
    options.use_kernel = use_kernel;
    const auto feed = must(Feed::create(device, sources, options));
    const gpu::Uploader::Counters cold = moved_by_pass(*feed);
    EXPECT_EQ(cold.delivered_bytes, tensors[0].size());
    ASSERT_OK(feed->sleep(Feed::Depth::kPool));
    const gpu::Uploader::Counters warm = moved_by_pass(*feed);
    EXPECT_EQ(warm.sent_bytes, cold.sent_bytes);
    EXPECT_GT(warm.packed_bytes, 0U);
    EXPECT_LT(warm.packed_bytes, warm.sent_bytes);
  }
  EXPECT_EQ(pager->stats().resident_bytes, 0U);
}

TEST_F(LargeTensor, LaterPiecesAreReadAlongsideTheFirstWhoseDamageStillFailsTheCall) {
  Data bytes = read_file(path);
  bytes[200 * kKiB] ^= std::byte{4};
  write_file(path, bytes);
  open(path);
  const auto feed = must(Feed::create(device, sources, options));
  const uint64_t read_before = pager->stats().disk_read_bytes;
  gpu::cu::Address address = 0;
  EXPECT_THAT(feed->acquire({0, 1}, nullptr, &address), FailsWith(EIO, path));
  // Four pieces of 1 MiB, at about two thirds of their size.
  EXPECT_GT(pager->stats().disk_read_bytes - read_before, 2 * kMiB);
  EXPECT_EQ(feed->stats().moved.sent_bytes, 0U);
  EXPECT_EQ(pinned_pages(*feed), 0U);
}

}  // namespace
}  // namespace memx::test
