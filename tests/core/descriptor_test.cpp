#include "core/sys/descriptor.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <thread>
#include <vector>

namespace memx::sys {
namespace {

TEST(Descriptor, ANumberInUseOutlastsThreadsThatReplaceAndCloseItAtOnce) {
  const Descriptor ours = Descriptor::from([] { return ::memfd_create("ours", MFD_CLOEXEC); });
  ASSERT_EQ(::write(ours.get(), "memx", 4), 4);
  const int theirs = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  int fd = -1;
  const auto replace = [&] {
    EXPECT_EQ(vacate_number(fd, [&] { return ::dup2(theirs, fd); }), fd);
  };
  std::jthread first;
  std::jthread second;
  {
    const Descriptor::Number in_use = ours.get();
    fd = in_use;
    first = std::jthread(replace);
    while (ours.get() == fd) std::this_thread::yield();
    second = std::jthread(replace);
    close_others(fd, fd, [](unsigned from, unsigned) { return ::close(static_cast<int>(from)); });
    for (int look = 0; look < 1000; ++look) {
      ASSERT_EQ(::lseek(fd, 0, SEEK_END), 4);
      std::this_thread::yield();
    }
  }
  first.join();
  second.join();
  EXPECT_EQ(::lseek(fd, 0, SEEK_END), 0);
  EXPECT_FALSE(owns_number(fd));
  EXPECT_EQ(::lseek(ours.get(), 0, SEEK_END), 4);
  ::close(fd);
  ::close(theirs);
}

// The kernel copies a parent's descriptors before its memory, and other threads run meanwhile.
TEST(Descriptor, AChildFindsEachFileUnderItsNumberWhileAThreadMovesThem) {
  std::vector<Descriptor> files;
  for (off_t size = 0; size < 4; ++size) {
    files.push_back(Descriptor::from([] { return ::memfd_create("ours", MFD_CLOEXEC); }));
    ASSERT_EQ(::ftruncate(files.back().get(), size), 0);
  }
  const int theirs = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  std::atomic<size_t> moves = 0;
  std::jthread mover([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++moves) {
      const int fd = files[moves % files.size()].get();
      EXPECT_EQ(vacate_number(fd, [&] { return ::dup2(theirs, fd); }), fd);
      ::close(fd);
    }
  });
  const auto count_wrong_files = [&] {
    int wrong = 0;
    for (off_t size = 0; const Descriptor& file : files) {
      wrong += ::lseek(file.unchecked(), 0, SEEK_END) != size++ ? 1 : 0;
    }
    return wrong;
  };
  for (int round = 0; round < 500 && !HasFailure(); ++round) {
    for (const size_t before = moves; moves == before;) std::this_thread::yield();
    const pid_t child = ::fork();
    if (child == 0) ::_exit(count_wrong_files());
    int status = -1;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0) << "in round " << round;
  }
  mover = {};
  ::close(theirs);
}

}  // namespace
}  // namespace memx::sys
