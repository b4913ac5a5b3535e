// Space::lease(): the forms that it shows, how far it reaches, and what it outlives.
#include <filesystem>

#include "tests/uffd/pager_fixture.h"
#include "uffd/page_lease.h"

namespace memx::test {
namespace {

using Form = PageLease::Form;
using Buffer = std::vector<std::byte>;
using testing::Each;
using testing::ElementsAre;

std::vector<Form> forms_of(const PageLease& lease) {
  std::vector<Form> forms;
  for (uint64_t page = lease.pages().first; page < lease.pages().end(); ++page) {
    forms.push_back(lease.form(page));
  }
  return forms;
}

/// Whether the lease has those pages of `space`, which is all the bytes. Goes backwards, since
/// callers may take any order.
testing::AssertionResult shows(const PageLease& lease, Bytes space) {
  Decoder decoder;
  Buffer scratch(kPageSize);
  Buffer plain(kPageSize);
  for (uint64_t page = lease.pages().end(); page-- > lease.pages().first;) {
    const Result<EncodedPage> stored = lease.page(page, PageOut(scratch));
    if (!stored.ok() || !decoder.decode(*stored, PageOut(plain)).ok() ||
        !holds_bytes(&space[page * kPageSize], plain)) {
      return testing::AssertionFailure() << "page " << page << " " << stored.status().message();
    }
  }
  return testing::AssertionSuccess();
}

Buffer bytes_of(const OpenModel& model) {
  Buffer bytes(model.pages.count * kPageSize);
  for (const Tensor& tensor : model.tensors) {
    std::ranges::copy(SampleModel::get().contents.at(tensor.name), &bytes[tensor.offset]);
  }
  return bytes;
}

class Lease : public PagerTest {
 protected:
  /// Pinned, so that the idle sweep changes no form.
  std::unique_ptr<Space> heap_with(Bytes data) {
    auto heap = heap_of(data.size());
    EXPECT_OK(heap->pin(PageRange::covering(0, data.size())));
    std::ranges::copy(data, heap->data());
    return heap;
  }

  void spill(Space& space, PageRange pages) {
    space.compress(pages, 0);
    ASSERT_OK(pager->spill_pool());
  }

  const SampleModel& sample = SampleModel::get();
};

TEST_P(Lease, ShowsAModelFromEitherKindOfFileAndMakesNothingResident) {
  start(256 * kMiB);
  for (const std::string& path : {sample.capsule, sample.source}) {
    const OpenModel model(*pager, path);
    const Buffer expected = bytes_of(model);
    for (uint64_t page = 0; page < model.pages.end();) {
      const PageLease lease = must(model.space->lease(model.pages.from(page)));
      ASSERT_EQ(lease.pages().first, page);
      ASSERT_THAT(forms_of(lease), Each(Form::kInBuffer));
      ASSERT_TRUE(shows(lease, expected));
      page = lease.pages().end();
    }
    EXPECT_EQ(pager->stats().resident_bytes, 0U);
  }
}

TEST_P(Lease, CoversManyFramesInMemoryAndNeitherDecodesNorCopies) {
  start(256 * kMiB);
  const Buffer data = bf16_weights(8 * kFrameSize, 1);
  const auto heap = heap_with(data);
  heap->compress({4 * kPagesPerFrame, 4 * kPagesPerFrame}, 0);
  const PageRange pages{3, 8 * kPagesPerFrame - 5};
  const PageLease lease = must(heap->lease(pages));
  const PageLease again = must(heap->lease(pages));
  ASSERT_EQ(lease.pages(), pages);
  Buffer scratch(kPageSize);
  for (uint64_t page = pages.first; page < pages.end(); ++page) {
    const bool resident = page < 4 * kPagesPerFrame;
    const Bytes bytes = must(lease.page(page, PageOut(scratch))).bytes;
    ASSERT_EQ(lease.form(page), resident ? Form::kResident : Form::kInPool);
    ASSERT_EQ(bytes.size() == kPageSize, resident);
    ASSERT_EQ(bytes.data(), resident ? heap->data() + page * kPageSize
                                     : must(again.page(page, PageOut(scratch))).bytes.data());
  }
  EXPECT_THAT(scratch, Each(std::byte{0}));
  on_threads(4, [&](size_t) { EXPECT_TRUE(shows(lease, data)); });
}

TEST_P(Lease, ShowsUntouchedPagesAsZeros) {
  start(256 * kMiB);
  const auto heap = heap_of(3 * kFrameSize);
  const PageLease lease = must(heap->lease({0, 3 * kPagesPerFrame}));
  EXPECT_EQ(forms_of(lease), std::vector(3 * kPagesPerFrame, Form::kBlank));
  EXPECT_TRUE(shows(lease, Buffer(3 * kFrameSize)));
}

TEST_P(Lease, MixesAllForms) {
  start(256 * kMiB);
  Buffer data = bf16_weights(4 * kPageSize, 2);
  const auto heap = heap_with(data);
  spill(*heap, {1, 1});
  heap->compress({2, 1}, 0);
  heap->allocate({4, 1}, {});
  data.resize(5 * kPageSize);
  const PageLease lease = must(heap->lease({0, 5}));
  EXPECT_THAT(forms_of(lease), ElementsAre(Form::kResident, Form::kInBuffer, Form::kInPool,
                                           Form::kResident, Form::kBlank));
  EXPECT_TRUE(shows(lease, data));
}

TEST_P(Lease, EndsWhereALaterFrameWouldHaveToBeRead) {
  start(256 * kMiB);
  const Buffer data = bf16_weights(2 * kFrameSize, 3);
  const auto heap = heap_with(data);
  spill(*heap, {200, 10});
  EXPECT_EQ(must(heap->lease({0, 256})).pages(), (PageRange{0, 200}));
  const PageLease rest = must(heap->lease({200, 56}));
  EXPECT_EQ(rest.pages(), (PageRange{200, 56}));
  EXPECT_TRUE(shows(rest, data));

  const OpenModel model(*pager, sample.capsule);
  ASSERT_OK(model.space->hold({0, 2 * kPagesPerFrame}));
  EXPECT_EQ(must(model.space->lease(model.pages)).pages(), (PageRange{0, 2 * kPagesPerFrame}));
}

TEST_P(Lease, AWrittenPageWinsOverTheFileWhereverItIs) {
  start(256 * kMiB);
  const OpenModel model(*pager, sample.capsule, true);
  Buffer expected = bytes_of(model);
  const auto expect_written = [&](Form form) {
    const PageLease lease = must(model.space->lease({0, 20}));
    EXPECT_EQ(lease.form(9), form);
    EXPECT_TRUE(shows(lease, expected));
  };
  ASSERT_OK(model.space->hold({9, 1}));
  model.space->data()[9 * kPageSize] = expected[9 * kPageSize] ^= std::byte{1};
  expect_written(Form::kResident);
  ASSERT_OK(model.space->release({9, 1}));
  model.space->sleep(model.pages, Space::Depth::kDisk);
  expect_written(Form::kInPool);
  ASSERT_OK(pager->spill_pool());
  expect_written(Form::kInBuffer);
}

TEST_P(Lease, OutlivesTheEvictionOfItsResidentPages) {
  start(256 * kMiB);
  const Buffer data = bf16_weights(2 * kFrameSize, 4);
  const auto heap = heap_with(data);
  const PageLease lease = must(heap->lease({0, 256}));
  ASSERT_EQ(forms_of(lease), std::vector(256, Form::kResident));
  spill(*heap, lease.pages());
  ASSERT_EQ(heap->census(lease.pages()).spilled_pages, 256U);
  EXPECT_TRUE(shows(lease, data));
}

TEST_P(Lease, OutlivesCompactionAndSpilling) {
  start(256 * kMiB);
  const Buffer data = bf16_weights(8 * kFrameSize, 5);
  const Buffer other_data = bf16_weights(data.size(), 6);
  const auto heap = heap_with(data);
  auto other = heap_with(other_data);
  for (uint64_t page = 0; page < 8 * kPagesPerFrame; page += 16) {
    heap->compress({page, 16}, 0);
    other->compress({page, 16}, 0);
  }
  other.reset();
  {
    const PageLease lease = must(heap->lease({0, 2 * kPagesPerFrame}));
    ASSERT_EQ(forms_of(lease), std::vector(2 * kPagesPerFrame, Form::kInPool));
    pager->compact();
    ASSERT_LT(pager->stats().pool_bytes, 20 * kMiB);
    EXPECT_TRUE(shows(lease, data));
    ASSERT_OK(pager->spill_pool());
    pager->trim();
    EXPECT_TRUE(shows(lease, data));
    EXPECT_GT(pager->stats().pool.owned_segment_bytes, 0U);
  }
  EXPECT_EQ(pager->stats().pool.owned_segment_bytes, 0U);
}

TEST_P(Lease, KeepsStoredPagesAsTheyWereThroughAWrite) {
  start(256 * kMiB);
  const Buffer before = bf16_weights(kFrameSize, 7);
  const Buffer after = bf16_weights(kFrameSize, 8);
  const auto heap = heap_with(before);
  const PageRange pages{0, kPagesPerFrame};
  spill(*heap, {0, 64});
  heap->compress(pages, 0);
  const PageLease lease = must(heap->lease(pages));
  ASSERT_EQ(lease.pages(), pages);
  std::ranges::copy(after, heap->data());
  heap->compress(pages, 0);
  pager->trim();
  EXPECT_TRUE(shows(lease, before));
  EXPECT_TRUE(shows(must(heap->lease(pages)), after));
}

TEST_P(Lease, PinsLittleOfThePoolInASmallBudget) {
  start(kMinimumBudget);
  const Buffer data = bf16_weights(3 * kFrameSize, 9);
  const auto heap = heap_of(data.size());
  // The first frame's pages end up in all three segments.
  for (uint64_t column = 0; column < kPagesPerFrame; ++column) {
    for (uint64_t page = column; page < 3 * kPagesPerFrame; page += kPagesPerFrame) {
      const Bytes plain = Bytes(data).subspan(page * kPageSize, kPageSize);
      ASSERT_OK(heap->adopt(page, {Codec::kRaw, plain}, Space::Origin::kImported));
    }
  }
  const PageLease lease = must(heap->lease({0, 3 * kPagesPerFrame}));
  ASSERT_OK(pager->spill_pool());
  EXPECT_LE(pager->stats().pool.owned_segment_bytes, 2 * kFrameSize);
  EXPECT_TRUE(shows(lease, data));
}

TEST_P(Lease, HoldersThatFaultMakeProgressWithinTheSmallestBudget) {
  start(kMinimumBudget);
  const OpenModel model(*pager, sample.capsule);
  const Buffer expected = bytes_of(model);
  constexpr uint64_t kPagesEach = 4 * kPagesPerFrame;
  const auto heap = heap_of(3 * kPagesEach * kPageSize);
  on_threads(3, [&](size_t thread) {
    const PageRange pages{thread * kPagesEach, kPagesEach};
    for (const Space* space : {model.space.get(), heap.get()}) {
      for (uint64_t page = pages.first; page < pages.end();) {
        const PageLease lease = must(space->lease(pages.from(page)));
        for (; page < lease.pages().end(); ++page) {
          std::memcpy(heap->data() + page * kPageSize, &expected[page * kPageSize], kPageSize);
        }
        ASSERT_TRUE(shows(lease, expected));
      }
    }
  });
  expect_within_budget();
}

TEST_P(Lease, ReportsADamagedPageAloneAndAFileThatWasCutShort) {
  start(256 * kMiB);
  std::vector<Piece> pieces;
  ASSERT_OK(must(open_image(sample.capsule))->locate({300, 1}, pieces));
  Buffer file = read_file(sample.capsule);
  file[pieces.at(0).offset + 100] ^= std::byte{1};
  write_file(dir / "damaged.memx", file);

  const OpenModel model(*pager, dir / "damaged.memx");
  const PageLease lease = must(model.space->lease({299, 3}));
  Buffer scratch(kPageSize);
  EXPECT_OK(lease.page(299, PageOut(scratch)));
  EXPECT_THAT(lease.page(300, PageOut(scratch)), FailsWith(EIO, "damaged.memx: page 300"));
  EXPECT_OK(lease.page(301, PageOut(scratch)));

  std::filesystem::resize_file(dir / "damaged.memx", pieces[0].offset);
  EXPECT_THAT(model.space->lease({299, 3}).status(), FailsWith(EIO, "damaged.memx"));
}

MEMX_ON_ALL_PATHS(Lease);

}  // namespace
}  // namespace memx::test
