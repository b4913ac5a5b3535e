// The program's mappings of model files, as managed memory.
#pragma once

#include <map>
#include <mutex>

#include "capsule/view/mappable_file.h"
#include "guard/program_mappings.h"
#include "uffd/pager.h"

namespace memx::run {

/// Mappings lie in *areas*, each of which is one of the pager's spaces. A large one has an area to
/// itself. Small ones of a file share one, since a space takes whole frames. An area keeps its
/// addresses until the last of its pages is unmapped.
///
/// Thread-safe inside a NoFork. The guard must defer to it.
class Mappings final : public guard::ProgramMappings {
 public:
  struct Order {
    std::shared_ptr<const MappableFile> file;
    uint64_t offset;
    size_t size;
    /// Copy-on-write.
    bool writable;
    /// Begins to load it, as far as the budget has room.
    bool populate = false;
  };

  Result<std::byte*> map(Pager& pager, const Order& order);

  std::optional<int> unmap(MutableBytes range) override;
  std::optional<int> protect(MutableBytes range, int protection) override;
  std::optional<int> revert(MutableBytes range) override;
  std::optional<int> resize(MutableBytes& range, size_t new_size, bool may_move) override;

 private:
  struct Area;
  /// Addresses that are still mapped, and show consecutive bytes of the file.
  struct Run {
    std::shared_ptr<Area> area;
    MutableBytes bytes;
    uint64_t offset;

    Run within(MutableBytes range) const;
  };

  // These need the mutex.
  Result<Run> add(Pager& pager, const Order& order);
  Result<Run> add_to_shared_area(Pager& pager, const Order& order);
  /// In the order of their addresses.
  std::vector<std::shared_ptr<Area>> areas_in(MutableBytes range) const;
  /// Cut to the range.
  std::vector<Run> runs_in(MutableBytes range) const;
  void remove(const Run& part);

  std::mutex mutex_;
  /// Both by their first address. Runs keep their areas alive.
  std::map<std::byte*, Run> runs_;
  std::map<std::byte*, std::weak_ptr<Area>> areas_;
};

}  // namespace memx::run
