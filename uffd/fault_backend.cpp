#include "uffd/fault_backend.h"

#include "core/sys/memory.h"

namespace memx {
namespace {

class UserfaultBackend final : public FaultBackend {
 public:
  UserfaultBackend(sys::Userfault kernel, bool moves) : kernel_(std::move(kernel)), moves_(moves) {}

  const char* name() const override { return moves_ ? "uffd-move" : "uffd-copy"; }
  bool moves() const override { return moves_; }
  int descriptor() const override { return kernel_.fd(); }
  size_t read_faults(std::span<Fault> faults) override { return kernel_.read_faults(faults); }

  Status serve(MutableBytes region) override {
    // A child would lose the registration and read evicted pages as zeros.
    MEMX_TRY(sys::keep_from_children(region));
    // Otherwise a fault leaves a page table behind, which splits the huge page that is moved in.
    sys::use_huge_pages(region, moves_);
    MEMX_TRY(kernel_.watch(region, true));
    return sys::open_access(region);
  }

  Status stage(MutableBytes slots) override {
    // Pages that were ever shared with a child cannot be moved.
    MEMX_TRY(sys::keep_from_children(slots));
    sys::use_huge_pages(slots, true);
    return moves_ ? kernel_.watch(slots, false) : Status();
  }

  void copy(std::byte* to, Bytes from, bool write_protect) override {
    kernel_.copy(to, from, write_protect);
  }
  size_t move(std::byte* to, MutableBytes from) override {
    return moves_ ? kernel_.move(to, from) : 0;
  }
  void write_protect(MutableBytes range, bool on) override { kernel_.write_protect(range, on); }
  void wake(MutableBytes range) override { kernel_.wake(range); }
  bool poison(MutableBytes range, pid_t thread) override { return kernel_.poison(range, thread); }

 private:
  sys::Userfault kernel_;
  bool moves_;
};

}  // namespace

Result<std::unique_ptr<FaultBackend>> FaultBackend::create(Settings::Faults choice) {
  MEMX_ASSIGN(sys::Userfault kernel, sys::Userfault::open());
  if (choice == Settings::Faults::kMove && !kernel.can_move()) {
    return fail(ENOTSUP, "MEMX_FAULTS=uffd-move needs Linux 6.8 or later; unset it");
  }
  const bool moves = kernel.can_move() && choice != Settings::Faults::kCopy;
  return std::make_unique<UserfaultBackend>(std::move(kernel), moves);
}

}  // namespace memx
