// Random operations against a model of the policy, with every byte checked.
#include <rapidcheck.h>

#include <map>
#include <random>
#include <thread>

#include "tests/gpu/fixture.h"
#include "tests/gpu/watermark_model.h"

namespace memx::test {
namespace {

using gpu::Vbar;
constexpr uint64_t kUnit = kVbarPage;

class Walk {
 public:
  explicit Walk(uint64_t seed) : random_(seed), model_{.card = 4 + below(20)} {
    fake_cuda::reset(small_machine(model_.card));
    device_ = open_device();
    for (int i = 0; i < 3; ++i) streams_.push_back(must(gpu::Stream::create(device_->context())));
  }

  ~Walk() { EXPECT_OK(device_->context().synchronize()); }

  void step() {
    const int choice = below(100);
    if (vbars_.empty() || (choice < 4 && vbars_.size() < 4)) {
      create();
    } else if (choice < 45) {
      fault();
    } else if (choice < 85) {
      unpin();
    } else if (choice < 93) {
      change_vbar();
    } else {
      change_device();
    }
    for (size_t rank = 0; rank < model_.bars.size(); ++rank) {
      const Vbar& vbar = *vbars_.at(model_.bars[rank].id).vbar;
      RC_ASSERT(picture(vbar) == model_.bars[rank].picture());
      RC_ASSERT(vbar.snapshot().rank == rank);
    }
    RC_ASSERT(fake_cuda::used_bytes(0) == model_.used() * kUnit);
    RC_ASSERT(fake_cuda::take_violations() == std::vector<std::string>());
  }

 private:
  struct Filled {
    uint64_t serial = 0;
    std::byte value{};
  };
  struct Live {
    std::unique_ptr<Vbar> vbar;
    std::vector<Filled> pages;
  };
  struct Pin {
    int id, first, end;
    gpu::cu::Stream stream;
  };

  int below(size_t bound) { return static_cast<int>(random_() % bound); }
  int any_id() { return model_.bars[below(model_.bars.size())].id; }

  void create() {
    const int pages = 1 + below(12);
    const int units = below(4) == 0 ? 2 : 1;
    vbars_[++last_id_] = {must(Vbar::create(device_, pages * units * kUnit, {units * kUnit})),
                          std::vector<Filled>(pages)};
    model_.bars.insert(model_.bars.begin(), {last_id_, units, std::vector(pages, -1)});
  }

  void fault() {
    const int id = any_id();
    auto& [vbar, pages] = vbars_.at(id);
    const int first = below(pages.size());
    const int end = first + 1 + below(std::min<size_t>(3, pages.size() - first));
    const uint64_t size = vbar->page_size();
    const std::vector<int> before = model_.bar(id).pins;
    const auto signature = must(vbar->fault(first * size + 1, (end - first) * size - 2));
    RC_ASSERT(signature.has_value() == model_.fault(id, first, end));
    if (!signature) return;
    const gpu::cu::Stream stream = streams_[below(streams_.size())].get();
    for (int page = first; page < end; ++page) {
      const gpu::cu::Address address = vbar->base() + page * size;
      Filled& filled = pages[page];
      if (const uint64_t serial = signature->at(page - first); serial != filled.serial) {
        filled = {serial, static_cast<std::byte>(below(128))};
        fill(address, filled.value, size, stream);
        EXPECT_OK(device_->context().synchronize(stream));
      } else {
        RC_ASSERT(before[page] >= 0);
      }
      const std::vector<std::byte> seen = fake_cuda::peek(address, size);
      // memcmp, which sanitizers slow down far less than a loop.
      const bool intact =
          seen.at(0) == filled.value && std::memcmp(seen.data(), seen.data() + 1, size - 1) == 0;
      RC_ASSERT(intact);
      // Left queued, so that an eviction that does not wait breaks a rule.
      fill(address, filled.value, size, stream);
    }
    pins_.push_back({id, first, end, stream});
  }

  void fill(gpu::cu::Address address, std::byte value, size_t size, gpu::cu::Stream stream) {
    EXPECT_OK(device_->context().call(gpu::driver().memset_d8_async, address,
                                      static_cast<unsigned char>(value), size, stream));
  }

  void unpin() {
    if (pins_.empty()) return;
    const auto pin = pins_.begin() + below(pins_.size());
    Vbar& vbar = *vbars_.at(pin->id).vbar;
    EXPECT_OK(vbar.unpin(pin->first * vbar.page_size(), (pin->end - pin->first) * vbar.page_size(),
                         below(8) == 0 ? std::nullopt : std::optional(pin->stream)));
    model_.unpin(pin->id, pin->first, pin->end);
    pins_.erase(pin);
  }

  void change_vbar() {
    const int id = any_id();
    Vbar& vbar = *vbars_.at(id).vbar;
    WatermarkModel::Bar& bar = model_.bar(id);
    const int pages = 1 + below(bar.size() + 1);
    const uint64_t bytes = pages * vbar.page_size() - below(2);
    const int loaded = bar.loaded();
    switch (below(8)) {
      case 0:
      case 1: {
        vbar.prioritize();
        bar.set_watermark(bar.size());
        const WatermarkModel::Bar taken = model_.take(id);
        model_.bars.insert(model_.bars.begin(), taken);
        break;
      }
      case 2:
        vbar.deprioritize();
        model_.bars.push_back(model_.take(id));
        model_.forget();
        break;
      case 3:
        vbar.set_watermark_limit(bytes);
        bar.limit = std::min(pages, bar.size());
        break;
      case 4:
        EXPECT_OK(vbar.set_watermark(bytes));
        bar.set_watermark(pages);
        break;
      case 5:
        while (loaded - bar.loaded() < pages * bar.page_units && bar.press()) {
        }
        bar.set_watermark(bar.watermark);
        RC_ASSERT(must(vbar.free_memory(bytes)) == (loaded - bar.loaded()) * kUnit);
        break;
      case 6:
        std::ranges::replace(bar.pins, 0, -1);
        model_.forget();
        RC_ASSERT(must(vbar.release_pages()) == (loaded - bar.loaded()) * kUnit);
        break;
      default:
        vbars_.erase(id);
        std::erase_if(pins_, [id](const Pin& pin) { return pin.id == id; });
        model_.take(id);
        model_.forget();
    }
  }

  void change_device() {
    gpu::Vram& vram = device_->vram();
    const int units = 1 + below(3);
    switch (below(7)) {
      case 0:
        model_.budget = model_.card - below(model_.card / 2);
        EXPECT_OK(vram.set_budget(model_.budget * kUnit));
        model_.forget();
        model_.settle();
        break;
      case 1:
        model_.headroom = units - 1;
        EXPECT_OK(vram.set_headroom(model_.headroom * kUnit));
        model_.forget();
        model_.settle();
        break;
      case 2:
        model_.foreign = below(model_.card - model_.used() + 1);
        fake_cuda::set_foreign_bytes(0, model_.foreign * kUnit);
        break;
      case 3: {
        auto buffer = vram.allocate(units * kUnit);
        RC_ASSERT(buffer.ok() == model_.allocate(units));
        if (buffer.ok()) buffers_.push_back(*std::move(buffer));
        break;
      }
      case 4:
        buffers_.clear();
        model_.allocated = 0;
        break;
      case 5:
        EXPECT_OK(vram.make_room(units * kUnit));
        while (model_.card_free() < units + model_.headroom && model_.press()) {
        }
        break;
      default:
        vram.reset_watermark_limits();
        for (WatermarkModel::Bar& bar : model_.bars) bar.limit = 0;
    }
  }

  std::mt19937_64 random_;
  WatermarkModel model_;
  std::shared_ptr<gpu::Device> device_;
  std::vector<gpu::Stream> streams_;
  std::map<int, Live> vbars_;
  std::vector<gpu::DeviceBuffer> buffers_;
  std::vector<Pin> pins_;
  int last_id_ = 0;
};

using RandomOperations = OnFakeGpu;

TEST_F(RandomOperations, AgreeWithTheModel) {
  EXPECT_TRUE(rc::check([] {
    Walk walk(*rc::gen::noShrink(rc::gen::resize(100, rc::gen::arbitrary<uint64_t>())));
    for (int i = 0; i < 600; ++i) walk.step();
  }));
}

/// Uses a VBAR of its own as a model's runner would, while others take its pages.
void run_model(const std::shared_ptr<gpu::Device>& device, uint64_t seed) {
  constexpr uint64_t kTensors = 8;
  constexpr uint64_t kSize = kUnit * 3 / 4;
  const auto stream = must(gpu::Stream::create(device->context()));
  const auto vbar = make_vbar(device, kTensors * kSize / kUnit);
  const std::vector<std::byte> weights = random_bytes(kTensors * kSize, seed);
  std::vector<gpu::Signature> filled(kTensors);
  std::vector<std::byte> seen(kSize);
  for (uint64_t turn = 0; turn < 40 * kTensors; ++turn) {
    if (turn % (3 * kTensors) == 0) vbar->prioritize();
    const uint64_t offset = turn % kTensors * kSize;
    const Bytes tensor = Bytes(weights).subspan(offset, kSize);
    const auto signature = must(vbar->fault(offset, kSize));
    if (!signature) continue;
    if (std::exchange(filled[turn % kTensors], *signature) != *signature) {
      ASSERT_OK(device->transfers().upload(vbar->base() + offset, tensor, stream.get()));
    } else {
      ASSERT_OK(device->transfers().download(seen, vbar->base() + offset, stream.get()));
      ASSERT_TRUE(std::ranges::equal(seen, tensor));
    }
    ASSERT_OK(vbar->unpin(offset, kSize, stream.get()));
    ASSERT_LE(gpu::snapshot().at(0).mapped_bytes, 10 * kUnit);
  }
}

TEST_F(RandomOperations, ThreadsThatEvictEachOtherNeverSeeAWrongByte) {
  const auto device = open_device();
  EXPECT_OK(device->vram().set_budget(10 * kUnit));
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (uint64_t seed = 0; seed < 6; ++seed) threads.emplace_back(run_model, device, seed);
}

}  // namespace
}  // namespace memx::test
