#include "uffd/backend/signal_backend.h"

#include <cstring>

#include "core/range_list.h"
#include "core/sys/memory.h"
#include "core/sys/remap.h"
#include "core/sys/segv.h"
#include "uffd/backend/mailbox.h"

namespace memx {
namespace {

using sys::Protection;

/// The addresses whose SIGSEGV is ours, in the whole process.
constinit RangeList<Mailbox> served_ranges;

// The pager's threads do the work. To do it here, all of the pager would have to be safe in a
// signal handler, on whatever stack the thread has.
bool on_fault(std::byte* address) {
  Mailbox* mailbox = served_ranges.find(address);
  return mailbox != nullptr && mailbox->post_and_wait(address);
}

bool is_served(const std::byte* address) { return served_ranges.find(address) != nullptr; }

// A missing page is inaccessible, and is opened only once it has been filled.
class SignalBackend final : public FaultBackend {
 public:
  explicit SignalBackend(bool tuned) : tuned_(tuned), moves_(tuned && sys::can_transplant()) {}

  const char* name() const override { return moves_ ? "signal" : "signal-copy"; }
  bool moves() const override { return moves_; }
  bool serves_the_kernel() const override { return false; }
  MapCount* mappings() override { return &mappings_; }
  const sys::Descriptor& descriptor() const override { return mailbox_.descriptor(); }
  size_t read_faults(std::span<Fault> faults) override { return mailbox_.take(faults); }

  Status serve(MutableBytes region) override {
    MEMX_TRY(sys::catch_faults(on_fault));
    // Or filling one page would take the memory of a frame.
    sys::use_huge_pages(region, false);
    served_ranges.add(region, mailbox_);
    return {};
  }
  void retire(MutableBytes region) override { served_ranges.remove(region); }

  Status stage(MutableBytes slots) override {
    sys::use_huge_pages(slots, true);
    return {};
  }

  void copy(std::byte* to, Bytes from, bool write_protect) override {
    if (from.empty()) return;
    const Protection protection = write_protect ? Protection::kRead : Protection::kReadWrite;
    if (back_door_.write(to, from)) {
      sys::protect({to, from.size()}, protection);
    } else {
      sys::publish_copy(to, from, protection);
    }
    mappings_.note_change();
  }

  size_t move_in(std::byte* to, MutableBytes from) override {
    if (!moves_) return 0;
    if (!sys::transplant(to, from)) {
      discard({to, from.size()});
      return 0;
    }
    mappings_.note_change();
    return from.size();
  }

  size_t move_out(std::byte* to, MutableBytes from) override {
    if (!moves_) return 0;
    // The addresses are left empty, and would read as zeros.
    sys::protect(from, Protection::kNone);
    const bool moved = sys::transplant(to, from);
    sys::protect({to, from.size()}, Protection::kReadWrite);
    if (!moved) {
      sys::protect(from, Protection::kRead);
      std::memcpy(to, from.data(), from.size());
    }
    discard(from);
    mappings_.note_change();
    return from.size();
  }

  void discard(MutableBytes range) override {
    sys::map_afresh(range);
    sys::use_huge_pages(range, false);
    mappings_.note_change();
  }

  void write_protect(MutableBytes range, bool on) override {
    sys::protect(range, on ? Protection::kRead : Protection::kReadWrite);
    mappings_.note_change();
  }

  void wake(MutableBytes range) override { mailbox_.wake(range); }
  bool poison(MutableBytes range, pid_t thread) override {
    mailbox_.refuse(range, thread);
    return false;
  }
  void refuse(MutableBytes range, pid_t thread) override { mailbox_.refuse(range, thread); }

  bool lends() override { return !crowded(); }

  bool lend(MutableBytes frame, sys::Mapping file) override {
    mappings_.note_change();
    return sys::set_readable(file.bytes(), true) &&
           sys::move_mapping(frame.data(), std::move(file));
  }

  Status inherit_lent(MutableBytes frame) override { return sys::keep_from_children(frame); }

  bool take_back(MutableBytes frame, std::byte* slot, bool writable) override {
    const bool moved = sys::replace_by_copy(frame, moves_ ? slot : nullptr);
    if (!writable) sys::protect(frame, Protection::kRead);
    mappings_.note_change();
    return moved;
  }

  Status before_fork() override { return {}; }
  void after_fork_in_parent() override {}
  Status after_fork_in_child() override {
    mailbox_.reset_in_child();
    back_door_ = {};
    return {};
  }
  void await_fault() override { mailbox_.await_first(); }

  Status resume() override {
    if (tuned_) back_door_ = sys::BackDoor::open();
    return mailbox_.open();
  }
  void abandon() override { mailbox_.close(); }

 private:
  const bool tuned_;
  const bool moves_;
  Mailbox mailbox_;
  sys::BackDoor back_door_;
  MapCount mappings_{is_served};
};

}  // namespace

Result<std::unique_ptr<FaultBackend>> create_signal_backend(bool tuned) {
  auto backend = std::make_unique<SignalBackend>(tuned);
  MEMX_TRY(backend->resume());
  return backend;
}

}  // namespace memx
