// Refusing system calls, as containers do.
#pragma once

#include <functional>
#include <vector>

namespace memx::test {

/// From now on the calls (SYS_ numbers) fail with `error` on every thread of this process and in
/// its children. It cannot be undone, so use it inside expect_in_child().
void refuse_calls(const std::vector<long>& calls, int error);

void refuse_io_uring(int error);

/// What Docker's default profile refuses of the calls that memx makes: userfaultfd, io_uring and
/// memory policies, all with EPERM. /dev/userfaultfd, which a container lacks, is refused too.
void refuse_like_docker();

/// Runs `body` in a forked child. The test fails if a check fails there, or if the child crashes or
/// takes more than a minute.
void expect_in_child(const std::function<void()>& body);

}  // namespace memx::test
