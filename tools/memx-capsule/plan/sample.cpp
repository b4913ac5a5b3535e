#include "tools/memx-capsule/plan/sample.h"

#include <unistd.h>

#include <algorithm>
#include <random>
#include <unordered_map>

#include "capsule/capsule_writer.h"
#include "core/checksum.h"
#include "tools/memx-capsule/pass.h"

namespace memx::tool {
namespace {

constexpr uint64_t kRunPages = 4;
constexpr uint64_t kMostRuns = 2048;
// A disk that has to seek gets through these in about the time allowed.
constexpr uint64_t kFewestRuns = 256;
constexpr double kSecondsAllowed = 3;

// One run from each of equal stretches of the pages, at a random place so that the period of the
// layers cannot bias them. Shuffled, so that the first ones are a fair sample too.
std::vector<PageRange> choose_runs(uint64_t page_count) {
  const uint64_t all = divide_up(page_count, kRunPages);
  const uint64_t count = std::min(all, kMostRuns);
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the same source gets the same estimate.
  std::mt19937_64 random(1);
  std::vector<PageRange> runs;
  for (uint64_t stretch = 0; stretch < count; ++stretch) {
    const uint64_t from = all * stretch / count;
    const uint64_t first = (from + random() % (all * (stretch + 1) / count - from)) * kRunPages;
    runs.push_back({first, std::min(kRunPages, page_count - first)});
  }
  std::ranges::shuffle(runs, random);
  return runs;
}

// Finds tensors that repeat an earlier one, as a tied head does: a sample would seldom hit the same
// page of both. Not thread-safe.
class Twins {
 public:
  Twins(const Source& source, const Layout& layout) : reader_(source), layout_(layout) {}

  Status find() {
    std::vector<const Extent*> largest_first;
    for (const Extent& extent : layout_.touching({0, layout_.page_count})) {
      if (extent.size >= kPageSize) largest_first.push_back(&extent);
    }
    std::ranges::sort(largest_first, [](const Extent* a, const Extent* b) {
      return std::tie(b->size, a->offset) < std::tie(a->size, b->offset);
    });
    std::map<std::pair<uint64_t, uint64_t>, const Extent*> stored;
    const Stopwatch watch;
    for (const Extent* extent : largest_first) {
      // Each costs a read, and those that are left matter least.
      if (watch.seconds() > kSecondsAllowed / 3) break;
      MEMX_ASSIGN(const uint64_t middle, checksum_of(*extent, extent->size / kPageSize / 2));
      const Extent*& earlier = stored[{extent->size, middle}];
      if (earlier != nullptr && is_remembered(*earlier, *extent)) {
        likely_[extent] = earlier;
      } else {
        earlier = extent;
      }
    }
    return {};
  }

  Result<bool> repeats(uint64_t page) {
    const Extent& extent = layout_.touching({page, 1}).front();
    const auto twin = likely_.find(&extent);
    if (twin == likely_.end()) return false;
    const uint64_t nth = page - extent.offset / kPageSize;
    MEMX_ASSIGN(const uint64_t own, checksum_of(extent, nth));
    MEMX_ASSIGN(const uint64_t other, checksum_of(*twin->second, nth));
    return own == other;
  }

 private:
  // Three quarters of the DuplicateTable keep the first pages, and the rest the latest.
  static bool is_remembered(const Extent& earlier, const Extent& again) {
    constexpr uint64_t kReach = DuplicateTable::kSize / sizeof(format::Entry) * kPageSize;
    return earlier.offset < kReach / 4 * 3 || again.offset - earlier.offset < kReach / 4;
  }

  Result<uint64_t> checksum_of(const Extent& extent, uint64_t nth_page) {
    const Extent part = extent.within({extent.offset / kPageSize + nth_page, 1});
    const MutableBytes bytes = std::span(page_).first(part.size);
    MEMX_TRY(reader_.read(part.file, part.file_offset, bytes));
    return checksum(bytes);
  }

  SourceReader reader_;
  const Layout& layout_;
  std::map<const Extent*, const Extent*> likely_;
  std::vector<std::byte> page_ = std::vector<std::byte>(kPageSize);
};

// A page that was met once stands for all those that were passed over. One that was met again is
// common, and a capsule stores it once. Not thread-safe.
class DataSize {
 public:
  void add(Bytes encoded) {
    const unsigned meetings = ++meetings_[checksum(encoded)];
    if (meetings == 1) met_once_ += encoded.size();
    if (meetings != 2) return;
    met_once_ -= encoded.size();
    common_ += encoded.size();
  }

  uint64_t estimate(double scale) const {
    return static_cast<uint64_t>(static_cast<double>(met_once_) * scale) + common_;
  }

 private:
  std::unordered_map<uint64_t, unsigned> meetings_;
  uint64_t met_once_ = 0;
  uint64_t common_ = 0;
};

Result<Sample> sample_into(const std::string& folder, const Source& source, const Packing& packing,
                           EncodingWishes wishes, const Progress& progress) {
  // It is never published, so the name is only for messages.
  const std::string path = fmt::format("{}/memx-sample-{}", folder, ::getpid());
  MEMX_ASSIGN(CapsuleWriter writer, CapsuleWriter::create(path, sys::Existing::kReplace));
  Twins twins(source, packing.layout);
  MEMX_TRY(twins.find());

  const std::vector<PageRange> runs = choose_runs(packing.total_pages);
  SourceEncoder encoder(source, packing.layout, wishes);
  DataSize data_size;
  uint64_t pages = 0;
  const Stopwatch watch;
  for (size_t done = 0; done < runs.size(); ++done) {
    if (done >= kFewestRuns && watch.seconds() > kSecondsAllowed) break;
    MEMX_TRY(encoder.encode(runs[done]));
    uint64_t page = runs[done].first;
    for (const EncodedPage& encoded : encoder.encoded()) {
      MEMX_ASSIGN(const bool repeats, twins.repeats(page));
      if (!repeats) data_size.add(encoded.bytes);
      if (page++ < packing.layout.page_count) MEMX_TRY(writer.append(encoded));
    }
    pages += runs[done].count;
    MEMX_TRY(progress("sampling", pages * kPageSize, runs.size() * kRunPages * kPageSize));
  }

  MEMX_ASSIGN(sys::File file, writer.read_back());
  MEMX_ASSIGN(auto capsule, Capsule::open(std::move(file)));
  const double scale =
      static_cast<double>(packing.total_pages) / static_cast<double>(std::max<uint64_t>(pages, 1));
  const uint64_t tables = sizeof(format::Header) + format::index_size(packing.total_pages) +
                          Catalog{packing.layout.tensors, {}, packing.files}.serialize().size();
  return Sample{tables + data_size.estimate(scale), std::min(pages * kPageSize, source.size()),
                std::move(capsule), folder};
}

}  // namespace

Result<Sample> take_sample(const Source& source, EncodingWishes wishes,
                           const std::vector<std::string>& folders, const Progress& progress) {
  const Packing packing = Packing::of(source.tensors, source.files);
  Status failure;
  for (const std::string& folder : folders) {
    Result<Sample> sample = sample_into(folder, source, packing, wishes, progress);
    failure = sample.status();
    // These are the source's fault or the user's wish, and no other folder would help.
    if (failure.ok() || failure.code() == EIO || failure.code() == ECANCELED) return sample;
  }
  return fail(failure.code(), "{}; set MEMX_SPILL_DIR to a writable folder with 128 MiB free",
              failure.message());
}

}  // namespace memx::tool
