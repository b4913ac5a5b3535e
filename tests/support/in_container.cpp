// Runs a command as a default container would, for a user who is not root. Usage: COMMAND [ARG..]
#include <fmt/core.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "tests/support/scratch_dir.h"
#include "tests/support/seccomp.h"

namespace {

void require(int result, const char* what) {
  if (result != 0) throw std::system_error(errno, std::generic_category(), what);
}

// Root's files stay its own, since the checkout and the interpreter may be in root's home.
void leave_root() {
  const gid_t group = ::getegid();
  if (::unshare(CLONE_NEWUSER) != 0) {
    // Still user 0, but exec then gives it no capabilities.
    return require(::prctl(PR_SET_SECUREBITS, SECBIT_NOROOT), "cannot drop root's capabilities");
  }
  memx::test::write_file("/proc/self/setgroups", "deny");
  memx::test::write_file("/proc/self/uid_map", "1000 0 1");
  memx::test::write_file("/proc/self/gid_map", fmt::format("1000 {} 1", group));
}

}  // namespace

int main(int count, char** words) try {
  if (count < 2) throw std::invalid_argument("no command was given");
  rlimit locked{};
  require(::getrlimit(RLIMIT_MEMLOCK, &locked), "getrlimit");
  locked.rlim_cur = locked.rlim_max = std::min<rlim_t>(locked.rlim_max, 8 * memx::kMiB);
  require(::setrlimit(RLIMIT_MEMLOCK, &locked), "setrlimit");
  if (::geteuid() == 0) leave_root();
  memx::test::refuse_like_docker();
  require(::execvp(words[1], words + 1), words[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "in-container: %s\n", error.what());
  return 1;
}
