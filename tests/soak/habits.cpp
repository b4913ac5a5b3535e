#include "tests/soak/habits.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <csignal>

#include "core/sys/lifeline.h"
#include "tests/soak/block.h"

namespace memx::soak {

// The soak has its own copy of the list of descriptors, which keeps those of its other threads
// safe.
void close_and_replace_descriptors() {
  const auto close_run = [](unsigned first, unsigned last) {
    return ::close_range(first, last, 0);
  };
  require_system(sys::close_others(3, ~0U, close_run) == 0, "close_range");
  const sys::Descriptor own = sys::Descriptor::from([] { return ::memfd_create("own", 0); });
  for (int fd = 3; fd < 64; ++fd) {
    require_system(sys::vacate_number(fd, [&] { return ::dup2(own.get(), fd); }) == fd, "dup2");
    sys::close_others(fd, fd, close_run);
  }
  if (::lseek(own.get(), 0, SEEK_END) != 0) throw std::runtime_error("a foreign file was written");
}

void install_crash_handler_and_block_signals() {
  std::signal(SIGSEGV, [](int) { std::abort(); });
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

void splice_through_pipe(Bytes bytes, std::byte* out, const std::function<void()>& meanwhile) {
  const sys::Lifeline pipe = sys::Lifeline::create();
  const iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
  require_system(::vmsplice(pipe.child_end.get(), &part, 1, 0) == std::ssize(bytes), "vmsplice");
  meanwhile();
  require_system(::read(pipe.parent_end.get(), out, bytes.size()) == std::ssize(bytes), "read");
}

}  // namespace memx::soak
