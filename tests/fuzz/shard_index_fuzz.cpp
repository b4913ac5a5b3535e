#include "capsule/source/shard_index.h"
#include "tests/fuzz/target.h"

namespace memx::test {

void fuzz(Bytes input) {
  const Result<ShardIndex> index = ShardIndex::read(contents_of(input));
  if (!accepted(index.status())) return;
  MEMX_CHECK(!index->shards.empty() && std::ranges::all_of(index->shards, stays_inside));
  for (const auto& [tensor, shard] : index->shard_of) MEMX_CHECK(shard < index->shards.size());
}

}  // namespace memx::test
