#include "tests/soak/worker.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "tests/soak/audit.h"
#include "tests/soak/child.h"
#include "tests/soak/habits.h"

namespace memx::soak {
namespace {

// A sanitizer's own locks do not survive a fork among threads.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kForks = false;
#else
constexpr bool kForks = true;
#endif

/// Each operation returns whether it was done. One thread uses it.
class Worker {
 public:
  struct Operation {
    const char* name;
    double weight;
    bool (Worker::*run)();
  };

  static std::span<const Operation> operations() {
    static constexpr auto kAll = std::to_array<Operation>({
        {"write", 30, &Worker::write},
        {"scatter", 10, &Worker::scatter},
        {"verify", 20, &Worker::verify},
        {"gather", 10, &Worker::gather},
        {"copy out", 5, &Worker::copy_out},
        {"allocate", 3, &Worker::allocate},
        {"resize", 2, &Worker::resize},
        {"free", 1, &Worker::free},
        {"write(2) from a hold", 4, &Worker::write_from_hold},
        {"read(2) into a hold", 4, &Worker::read_into_hold},
        {"write(2) with no hold", 3, &Worker::write_unheld},
        {"read(2) with no hold", 3, &Worker::read_unheld},
        {"splice into a pipe", 1, &Worker::splice},
        {"advise", 2, &Worker::advise},
        {"lock", 1, &Worker::lock},
        {"close and replace descriptors", 0.5, &Worker::take_descriptors},
        {"take over signals", 0.5, &Worker::take_signals},
        {"prefetch", 2, &Worker::prefetch},
        {"set flags", 2, &Worker::set_flags},
        {"sleep", 2, &Worker::sleep},
        {"wake", 2, &Worker::wake},
        {"sleep or wake a context", 0.3, &Worker::sleep_or_wake_context},
        {"trim", 0.3, &Worker::trim},
        {"change the budget", 1, &Worker::change_budget},
        {"audit", 2, &Worker::audit},
        {"fork", 1.5, &Worker::fork},
    });
    static_assert(kAll.size() <= kMostOperations);
    return std::span(kAll).first(kAll.size() - (kForks ? 0 : 1));
  }

  Worker(World& world, size_t number, uint64_t seed)
      : world_(world),
        pulse_(ledger_.pulse(world.generation, number)),
        buffer_(world.buffers[number].data()),
        random_(seed) {}

  void run(const std::function<bool()>& go_on) {
    std::vector<double> weights;
    for (const Operation& operation : operations()) weights.push_back(operation.weight);
    std::discrete_distribution<size_t> choose(weights.begin(), weights.end());
    try {
      while (!ledger_.failed() && go_on()) {
        const size_t index = choose(random_);
        activity_ = operations()[index].name;
        pulse_.begin(activity_);
        if ((this->*operations()[index].run)()) ++ledger_.operations[index];
      }
    } catch (const std::exception& error) {
      ledger_.report_error(fmt::format("\"{}\": {}", activity_, error.what()));
    }
    pulse_.rest();
  }

 private:
  struct Unclaim {
    void operator()(Block* block) const { block->unclaim(); }
  };
  using Claim = std::unique_ptr<Block, Unclaim>;

  size_t below(size_t end) { return random_() % end; }

  Claim claim_any() {
    for (;;) {
      Block& block = *world_.blocks[below(world_.blocks.size())];
      if (block.try_claim()) return Claim(&block);
    }
  }

  /// From one byte to several frames, and half of the time from the start of a page.
  Range range_in(Range whole, size_t longest = kLongestRange) {
    const size_t limits[] = {64, 3 * kPageSize, 40 * kPageSize, longest};
    const size_t size = 1 + below(std::min({limits[below(4)], longest, whole.size}));
    const size_t offset = below(whole.size - size + 1);
    return {below(2) == 0 ? round_down(offset, kPageSize) : offset, size};
  }

  /// Often whole pages that were written before, which the pool then shares.
  Bytes paint(size_t size) {
    const size_t offset = below(world_.palette.size() - size + 1);
    return Bytes(world_.palette).subspan(round_down(offset, below(2) == 0 ? kPageSize : 4), size);
  }

  template <class Body>
  bool with_writable(Body body) {
    const Claim block = claim_any();
    return block->is_live() && body(*block);
  }

  template <class Body>
  bool with_readable(Body body) {
    return below(4) == 0 ? body(*world_.shared_model) : with_writable(body);
  }

  void store(Block& block, Range range) {
    const Bytes bytes = paint(range.size);
    block.write(range.offset, bytes,
                [&](std::byte* to) { std::memcpy(to, bytes.data(), bytes.size()); });
  }

  bool write() {
    return with_writable([&](Block& block) {
      store(block, range_in(block.whole()));
      return true;
    });
  }

  bool scatter() {
    return with_writable([&](Block& block) {
      for (int i = 0; i < 16; ++i) store(block, range_in(block.whole(), 16));
      return true;
    });
  }

  bool verify() {
    return with_readable([&](const Block& block) {
      const Range range = below(8) == 0 ? block.whole() : range_in(block.whole());
      block.compare(range, block.at(range), activity_);
      return true;
    });
  }

  bool gather() {
    return with_readable([&](const Block& block) {
      for (int i = 0; i < 16; ++i) {
        const Range range = range_in(block.whole(), 16);
        block.compare(range, block.at(range), activity_);
      }
      return true;
    });
  }

  bool copy_out() {
    return with_readable([&](const Block& block) {
      const Range range = range_in(block.whole());
      block.copy(range, buffer_);
      block.compare(range, buffer_, activity_);
      return true;
    });
  }

  /// Fills most new blocks, since memory that was never touched gives memx nothing to do.
  bool allocate() {
    const Claim block = claim_any();
    block->renew(random_);
    if (below(4) == 0) return true;
    for (size_t at = 0; at < block->whole().size; at += kLongestRange) {
      store(*block, {at, std::min(kLongestRange, block->whole().size - at)});
    }
    return true;
  }

  bool resize() {
    return with_writable([&](Block& block) {
      block.resize(random_);
      return true;
    });
  }

  bool free() {
    return with_writable([](Block& block) {
      block.free();
      return true;
    });
  }

  /// False if the budget has no room for the hold.
  bool while_held(const Block& block, Range range, const std::function<void()>& body) {
    const int error = block.hold(range);
    if (error == ENOMEM) return false;
    require(error, "a hold");
    // A hold has to withstand this.
    if (below(4) == 0) block.sleep(range, MEMX_SLEEP_POOL);
    body();
    require(block.release(range), "a release");
    return true;
  }

  void write_out(const Block& block, Range range) {
    const auto size = static_cast<ssize_t>(range.size);
    const sys::Descriptor file =
        sys::Descriptor::from([] { return ::memfd_create("soak", MFD_CLOEXEC); });
    require_system(::write(file.get(), block.at(range), range.size) == size, "write");
    require_system(::pread(file.get(), buffer_, range.size, 0) == size, "pread");
    block.compare(range, buffer_, activity_);
  }

  void read_in(Block& block, Range range) {
    const Bytes bytes = paint(range.size);
    const off_t offset = bytes.data() - world_.palette.data();
    block.write(range.offset, bytes, [&](std::byte* to) {
      const ssize_t count = ::pread(world_.palette_file.get(), to, bytes.size(), offset);
      require_system(count == std::ssize(bytes), "pread");
    });
  }

  bool write_from_hold() {
    return with_readable([&](const Block& block) {
      const Range range = range_in(block.whole());
      return while_held(block, range, [&] { write_out(block, range); });
    });
  }

  bool read_into_hold() {
    return with_writable([&](Block& block) {
      const Range range = range_in(block.whole());
      return while_held(block, range, [&] { read_in(block, range); });
    });
  }

  bool write_unheld() {
    return with_readable([&](const Block& block) {
      write_out(block, range_in(block.whole()));
      return true;
    });
  }

  bool read_unheld() {
    return with_writable([&](Block& block) {
      read_in(block, range_in(block.whole()));
      return true;
    });
  }

  bool splice() {
    return with_readable([&](const Block& block) {
      const Range range = range_in(block.whole(), 2 * kPageSize);
      splice_through_pipe({block.at(range), range.size}, buffer_,
                          [&] { block.sleep(range, MEMX_SLEEP_POOL); });
      block.compare(range, buffer_, activity_);
      return true;
    });
  }

  bool advise() {
    return with_readable([&](auto& block) {
      Range range = range_in(block.whole());
      range = {round_down(range.offset, 4 * kKiB), round_down(range.size, 4 * kKiB)};
      if (range.size == 0) return false;
      if (!block.is_anonymous()) {
        const int result = ::madvise(block.at(range), range.size, MADV_DONTNEED);
        require_system(result == 0 || errno == EINVAL, "madvise");
        return true;
      }
      std::memset(buffer_, 0, range.size);
      block.write(range.offset, {buffer_, range.size}, [&](std::byte* to) {
        if (::madvise(to, range.size, MADV_DONTNEED) == 0) return;
        // A hold that a thread of the parent had.
        require_system(errno == EINVAL && world_.generation > 0, "madvise");
        std::memset(to, 0, range.size);
      });
      return true;
    });
  }

  bool lock() {
    return with_writable([&](const Block& block) {
      const Range range = range_in(block.whole());
      if (::mlock(block.at(range), range.size) != 0) {
        require_system(errno == ENOMEM, "mlock");
        return false;
      }
      block.compare(range, block.at(range), activity_);
      require_system(::munlock(block.at(range), range.size) == 0, "munlock");
      return true;
    });
  }

  bool take_descriptors() {
    close_and_replace_descriptors();
    return true;
  }

  bool take_signals() {
    install_crash_handler_and_block_signals();
    return true;
  }

  bool prefetch() {
    return with_readable([&](const Block& block) {
      block.prefetch(range_in(block.whole()));
      return true;
    });
  }

  bool set_flags() {
    return with_writable([&](const Block& block) {
      const uint32_t flags[] = {0, MEMX_TENSOR_FLAG_HOT, MEMX_TENSOR_FLAG_COLD};
      const Range range = range_in(block.whole());
      block.set_flags(range, flags[below(3)]);
      return true;
    });
  }

  uint32_t any_depth() { return below(4) == 0 ? MEMX_SLEEP_DISK : MEMX_SLEEP_POOL; }

  bool sleep() {
    return with_readable([&](const Block& block) {
      const Range range = range_in(block.whole());
      block.sleep(range, any_depth());
      return true;
    });
  }

  bool wake() {
    return with_readable([&](const Block& block) {
      block.wake(block.whole());
      return true;
    });
  }

  bool sleep_or_wake_context() {
    if (below(2) == 0) {
      require(memx_context_sleep(world_.context, any_depth()), "memx_context_sleep");
    } else {
      require(memx_context_wake(world_.context), "memx_context_wake");
    }
    return true;
  }

  bool trim() {
    const uint32_t flags[] = {0, 8 + 16, 8192};
    require(memx_runtime_trim(flags[below(3)], nullptr), "trim");
    return true;
  }

  /// From the smallest there is to one in which everything fits.
  bool change_budget() {
    const uint64_t mebibytes[] = {16, 17, 24, 32, 48, 64, 96, 256};
    const int error = memx_set_budget(mebibytes[below(std::size(mebibytes))] * kMiB);
    if (error == EBUSY) return false;
    require(error, "memx_set_budget");
    return true;
  }

  bool audit() {
    memx_audit();
    return true;
  }

  bool fork() { return run_child(world_, pulse_, random_()); }

  World& world_;
  Ledger& ledger_ = Ledger::get();
  Pulse& pulse_;
  std::byte* buffer_;
  Random random_;
  const char* activity_ = "";
};

}  // namespace

void run_workers(World& world, size_t threads, uint64_t seed, const std::function<bool()>& go_on) {
  Random seeds(seed);
  std::vector<std::jthread> workers;
  workers.reserve(threads);
  for (size_t number = 0; number < threads; ++number) {
    workers.emplace_back([&, number, own = seeds()] { Worker(world, number, own).run(go_on); });
  }
}

std::vector<const char*> operation_names() {
  std::vector<const char*> names;
  for (const Worker::Operation& operation : Worker::operations()) names.push_back(operation.name);
  return names;
}

}  // namespace memx::soak
