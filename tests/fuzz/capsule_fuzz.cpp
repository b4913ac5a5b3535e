#include <sys/mman.h>
#include "capsule/page_reader.h"
#include "capsule/verify.h"
#include "core/checksum.h"
#include "tests/fuzz/target.h"

namespace memx::test {
namespace {

// Makes the sizes and the tables' checksums right, or no mutation would get past them.
void reseal(MutableBytes file) {
  Bytes front = file;
  auto header = take<format::Header>(front);
  if (std::max({header.image_pages, header.extra_pages, header.data_size}) > file.size()) return;
  const uint64_t rest = header.catalog_offset() + format::index_size(header.total_pages());
  if (rest > file.size()) return;
  header.file_size = file.size();
  header.catalog_size = file.size() - rest;
  header.catalog_checksum = checksum(file.subspan(header.catalog_offset(), header.catalog_size));
  header.checksum = header.expected_checksum();
  std::ranges::copy(format::bytes_of(header), file.begin());

  MutableBytes index = file.subspan(header.index_offset());
  for (uint64_t block = 0; !index.empty(); ++block) {
    const size_t size = std::min(index.size(), format::kBlockSize) - sizeof(uint64_t);
    const uint64_t sum = format::block_checksum(header, block, index.first(size));
    std::ranges::copy(format::bytes_of(sum), index.subspan(size).begin());
    index = index.subspan(size + sizeof sum);
  }
}

void read_all(Bytes contents) {
  sys::File file(sys::Descriptor(::memfd_create("input", MFD_CLOEXEC)), "input", false);
  MEMX_CHECK(file.write(0, contents).ok());
  const Result<std::unique_ptr<Capsule>> capsule = Capsule::open(std::move(file));
  if (!accepted(capsule.status())) return;
  const bool sound = accepted(verify_capsule(**capsule));
  PageReader reader(**capsule);
  std::vector<std::byte> page(kPageSize);
  for (uint64_t number = 0; number < (*capsule)->header().total_pages(); ++number) {
    MEMX_CHECK(accepted(reader.read({number, 1}, page)) || !sound);
  }
}

}  // namespace

// The header, the index and what they lead to.
void fuzz(Bytes input) {
  read_all(input);
  std::vector<std::byte> resealed(input.begin(), input.end());
  reseal(resealed);
  read_all(resealed);
}

}  // namespace memx::test
