#include "capsule/catalog.h"
#include "tests/fuzz/target.h"

namespace memx::test {

void fuzz(Bytes input) {
  format::Header header;
  header.image_pages = 100;
  header.extra_pages = 10;
  const Result<Catalog> catalog = Catalog::parse(input, header);
  if (!catalog.ok()) return;
  for (const Tensor& tensor : catalog->tensors) {
    MEMX_CHECK(__uint128_t{tensor.offset} + tensor.size <=
               __uint128_t{header.image_pages} * kPageSize);
  }
  for (const StoredFile& file : catalog->files) MEMX_CHECK(stays_inside(file.path));
  const std::vector<std::byte> written = catalog->serialize();
  MEMX_CHECK(Catalog::parse(written, header)->serialize() == written);
}

}  // namespace memx::test
