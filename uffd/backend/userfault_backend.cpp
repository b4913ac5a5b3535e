#include "uffd/backend/userfault_backend.h"

#include <algorithm>
#include <map>

#include "core/log.h"
#include "core/mutex.h"
#include "core/sys/anchor.h"
#include "core/sys/patience.h"
#include "core/sys/remap.h"

namespace memx {
namespace {

// A child loses the registration, and would read evicted pages as zeros. So ranges go only to the
// children whose hooks register them again, and not to those of _Fork() or clone().
class UserfaultBackend final : public FaultBackend {
 public:
  UserfaultBackend(sys::Userfault kernel, bool moves) : kernel_(std::move(kernel)), moves_(moves) {}

  const char* name() const override { return moves_ ? "uffd-move" : "uffd-copy"; }
  bool moves() const override { return moves_; }
  bool serves_the_kernel() const override {
    return kernel_.access() != sys::Userfault::Access::kUserModeOnly;
  }
  MapCount* mappings() override { return nullptr; }
  const sys::Descriptor& descriptor() const override { return kernel_.descriptor(); }
  size_t read_faults(std::span<Fault> faults) override { return kernel_.read_faults(faults); }

  Status serve(MutableBytes region) override {
    // Otherwise a fault leaves a page table behind, which splits the huge page that is moved in.
    sys::use_huge_pages(region, moves_);
    const Range range{region, Use::kServed};
    MEMX_TRY(watch(range));
    MEMX_TRY(sys::open_access(region));
    remember(range);
    return {};
  }

  void retire(MutableBytes region) override {
    const MutexLock lock(mutex_);
    ranges_.erase(region.data());
  }

  Status stage(MutableBytes slots) override {
    sys::use_huge_pages(slots, true);
    MEMX_TRY(watch({slots, Use::kSlots}));
    remember({slots, Use::kSlots});
    return {};
  }

  void copy(std::byte* to, Bytes from, bool write_protect) override {
    kernel_.copy(to, from, write_protect);
  }
  size_t move_in(std::byte* to, MutableBytes from) override {
    return moves_ ? kernel_.move(to, from) : 0;
  }
  size_t move_out(std::byte* to, MutableBytes from) override { return move_in(to, from); }
  bool free_page_table(MutableBytes frame) override {
    if (!moves_ || !sys::discard_frees_page_tables()) return false;
    sys::discard(frame);
    return true;
  }
  void discard(MutableBytes range) override { sys::discard(range); }
  void write_protect(MutableBytes range, bool on) override { kernel_.write_protect(range, on); }
  void wake(MutableBytes range) override { kernel_.wake(range); }
  bool poison(MutableBytes range, pid_t thread) override { return kernel_.poison(range, thread); }
  void refuse(MutableBytes range, pid_t thread) override { kernel_.refuse(range, thread); }

  bool lends() override { return kernel_.can_watch_files(); }

  // The registration is lost with the old mapping. What is written before the new one is made, the
  // kernel copies by itself, and take_back() finds it.
  bool lend(MutableBytes frame, sys::Mapping file) override {
    if (!sys::open_access(file.bytes()).ok() || !sys::move_mapping(frame.data(), std::move(file))) {
      return false;
    }
    trap_writes(frame);
    return true;
  }

  void watch_lent(MutableBytes frame) override {
    kernel_.ignore(frame);
    trap_writes(frame);
  }

  Status inherit_lent(MutableBytes frame) override {
    kernel_.ignore(frame);
    return kernel_.trap_minor(frame);
  }

  // The copy has every page, so nothing can read as zeros before it is registered.
  bool take_back(MutableBytes frame, std::byte* slot, bool writable) override {
    protect_lent(frame);
    const bool moved = sys::replace_by_copy(frame, moves_ ? slot : nullptr);
    sys::use_huge_pages(frame, moves_);
    insist([&] { return watch({frame, Use::kServed}); });
    if (!writable) kernel_.write_protect(frame, true);
    return moved;
  }

  Status before_fork() override {
    const MutexLock lock(mutex_);
    for (const auto& [start, range] : ranges_) MEMX_TRY(sys::give_to_children(range.bytes));
    return {};
  }

  void after_fork_in_parent() override {
    const MutexLock lock(mutex_);
    // It has worked before, and matters only to children without hooks.
    for (const auto& [start, range] : ranges_) (void)sys::keep_from_children(range.bytes);
  }

  Status after_fork_in_child() override {
    const MutexLock lock(mutex_);
    anchor_.reset();
    MEMX_TRY(kernel_.reopen());
    for (const auto& [start, range] : ranges_) MEMX_TRY(watch(range));
    const auto is_served = [](const auto& entry) { return entry.second.use != Use::kSlots; };
    return std::ranges::any_of(ranges_, is_served) ? keep_open(sys::Anchor::Duty::kWatch)
                                                   : Status();
  }

  void await_fault() override { anchor_->await_readable(); }
  Status resume() override { return anchor_ ? Status() : keep_open(sys::Anchor::Duty::kHold); }

  void abandon() override {
    // Without one, the child has yet to return from fork().
    if (!anchor_) return;
    const MutexLock lock(mutex_);
    for (const auto& [start, range] : ranges_) kernel_.wake(range.bytes);
  }

 private:
  enum class Use { kServed, kSlots };
  struct Range {
    MutableBytes bytes;
    Use use;
  };

  /// There is no caller to tell, and going on would show wrong bytes.
  template <class Attempt>
  static void insist(Attempt attempt) {
    sys::Patience patience;
    for (Status status = attempt(); !status.ok(); status = attempt()) {
      if (!patience.wait()) die(status.message());
    }
  }

  // Write protection would split the huge page's mapping, and reads would be slower.
  void trap_writes(MutableBytes frame) {
    sys::populate(frame);
    if (!sys::collapse(frame) || !kernel_.trap_minor(frame).ok()) protect_lent(frame);
  }

  void protect_lent(MutableBytes frame) {
    insist([&] { return kernel_.watch(frame, false); });
    kernel_.write_protect(frame, true);
  }

  // Once its last descriptor is closed, a userfaultfd lets missing pages read as zeros.
  Status keep_open(sys::Anchor::Duty duty) {
    MEMX_ASSIGN(anchor_, sys::Anchor::create(kernel_.descriptor(), duty));
    return {};
  }

  Status watch(const Range& range) {
    MEMX_TRY(sys::keep_from_children(range.bytes));
    const bool served = range.use != Use::kSlots;
    return served || moves_ ? kernel_.watch(range.bytes, served) : Status();
  }

  void remember(const Range& range) {
    const MutexLock lock(mutex_);
    ranges_[range.bytes.data()] = range;
  }

  sys::Userfault kernel_;
  std::unique_ptr<sys::Anchor> anchor_;
  const bool moves_;
  Mutex mutex_;
  std::map<const std::byte*, Range> ranges_ MEMX_GUARDED_BY(mutex_);
};

}  // namespace

Result<std::unique_ptr<FaultBackend>> create_userfault_backend(sys::Userfault kernel, bool moves) {
  auto backend = std::make_unique<UserfaultBackend>(std::move(kernel), moves);
  MEMX_TRY(backend->resume());
  return backend;
}

}  // namespace memx
