#pragma once

#include "tests/core/pool/fixtures.h"
#include "tests/support/scratch_dir.h"
#include "uffd/memory/spill/spill.h"

namespace memx::test {

/// A real engine whose writes can be made to report a failure after they have reached the file.
class FailingEngine : public IoEngine {
 public:
  Kind kind() const override { return real_->kind(); }

  void submit(Direction direction, std::vector<Transfer> transfers, Completion done) override {
    if (const int code = write_error; code != 0 && direction == Direction::kWrite) {
      const Status failure = system_failure(code, "cannot write").in(transfers[0].file->path());
      done = [failure, report = std::move(done)](const Status&) { report(failure); };
    }
    real_->submit(direction, std::move(transfers), std::move(done));
  }

  void restart_in_child() {
    real_.release()->abandon();
    real_ = must(IoEngine::create(Kind::kAuto));
  }

  std::atomic<int> write_error = 0;

 private:
  std::unique_ptr<IoEngine> real_ = must(IoEngine::create(Kind::kAuto));
};

class SpillFixture : public testing::Test {
 public:
  void SetUp() override {
    spill.use(engine);
    ASSERT_OK(spill.set_directory(dir.path()));
  }
  void TearDown() override { pool.audit(); }

  /// Reads the page as the pager does, and compares it.
  Status check(const Page& page, const Pool::Lease& lease) {
    const auto compare = [&](EncodedPage found) {
      return page.equals(found) ? Status() : fail(EILSEQ, "page {} has wrong bytes", page.seed);
    };
    if (const auto* in_memory = std::get_if<EncodedPage>(&lease.place(0)))
      return compare(*in_memory);
    const PageBatch batch({spill.piece(std::get<Pool::OnDisk>(lease.place(0)), page.seed)});
    const sys::Mapping buffer = must(sys::Mapping::create(batch.buffer_size()));
    MEMX_TRY(engine.run(IoEngine::Direction::kRead, batch.reads(buffer.bytes())));
    std::array<std::byte, kPageSize> scratch;
    MEMX_ASSIGN(const EncodedPage found, batch.page(page.seed, buffer.bytes(), scratch));
    return compare(found);
  }

  Status check(const std::vector<Page>& pages) {
    for (const Page& page : pages) MEMX_TRY(check(page, lease_on(pool, page.id)));
    return {};
  }

  ScratchDir dir;
  MappedSource source;
  Pool pool{source, 2};
  FailingEngine engine;
  Spill spill{pool};
};

}  // namespace memx::test
