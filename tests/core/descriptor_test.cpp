#include "core/sys/descriptor.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <thread>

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

}  // namespace
}  // namespace memx::sys
