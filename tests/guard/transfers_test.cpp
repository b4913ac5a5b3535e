// The C library's reading, writing, sending and receiving calls, on memory that is not resident.
#include <mqueue.h>
#include <sys/msg.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <random>

#include "tests/guard/fixture.h"

// What _FORTIFY_SOURCE turns the plain calls into.
extern "C" {
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
ssize_t __read_chk(int, void*, size_t, size_t);
ssize_t __pread64_chk(int, void*, size_t, off_t, size_t);
ssize_t __recv_chk(int, void*, size_t, size_t, int);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
}

namespace memx::test {
namespace {

using Transfers = GuardTest;
MEMX_IN_EACH_BACKEND(Transfers);

using Call = std::function<ssize_t(int fd, MutableBytes)>;
using Named = std::pair<const char*, Call>;

std::array<iovec, 3> in_parts(MutableBytes bytes) {
  const size_t first = bytes.size() / 3;
  return {{{bytes.data(), first}, {nullptr, 0}, {bytes.data() + first, bytes.size() - first}}};
}

ssize_t through_stream(int fd, const char* mode, const std::function<size_t(FILE*)>& use) {
  FILE* stream = ::fdopen(::dup(fd), mode);
  const size_t count = use(stream);
  return std::fclose(stream) == 0 ? static_cast<ssize_t>(count) : -1;
}

std::array<int, 2> socket_pair(int type) {
  std::array<int, 2> ends{};
  EXPECT_EQ(::socketpair(AF_UNIX, type, 0, ends.data()), 0);
  return ends;
}

TEST_P(Transfers, MoreThanTheBudgetIsWrittenAndReadInOneCall) {
  run([&] {
    const OpenModel model = open_model(sample().capsule);
    const MutableBytes weights = tensor_bytes(model, "large");
    const MutableBytes heap = untouched(weights.size() + 100);
    const int file = new_file();
    EXPECT_EQ(::write(file, weights.data(), weights.size()), std::ssize(weights));
    EXPECT_EQ(::pread(file, heap.data(), heap.size(), 0), std::ssize(weights));
    EXPECT_TRUE(same(heap.first(weights.size()), sample().large));
    EXPECT_EQ(touch(&heap.back()), std::byte{0});
    EXPECT_EQ(counters().overdrafts, 0U);
  });
}

TEST_P(Transfers, AChildMayHaveFewerRightsThanItsParentHadAtTheStart) {
  run([&] {
    const MutableBytes bytes = untouched(kMiB);
    const int file = new_file();
    if (::geteuid() == 0) {
      ASSERT_EQ(::setuid(kNobody), 0);
    }
    EXPECT_EQ(outcome_of(spawn([&] { EXPECT_EQ(::write(file, bytes.data(), kMiB), kMiB); })), 0);
  });
}

TEST_P(Transfers, EachWayToWriteAndReadAFile) {
  const Named writes[] = {
      {"pwrite", [](int fd, MutableBytes b) { return ::pwrite(fd, b.data(), b.size(), 0); }},
      {"writev", [](int fd, MutableBytes b) { return ::writev(fd, in_parts(b).data(), 3); }},
      {"pwritev", [](int fd, MutableBytes b) { return ::pwritev(fd, in_parts(b).data(), 3, 0); }},
      {"pwritev2",
       [](int fd, MutableBytes b) {
         return ::pwritev2(fd, in_parts(b).data(), 3, -1, RWF_APPEND);
       }},
      {"write", [](int fd, MutableBytes b) { return ::write(fd, b.data(), b.size()); }},
      {"fwrite",
       [](int fd, MutableBytes b) {
         return through_stream(fd, "w",
                               [&](FILE* to) { return std::fwrite(b.data(), 1, b.size(), to); });
       }},
      {"fwrite_unlocked", [](int fd, MutableBytes b) {
         return through_stream(
             fd, "w", [&](FILE* to) { return ::fwrite_unlocked(b.data(), 1, b.size(), to); });
       }}};
  const Named reads[] = {
      {"read", [](int fd, MutableBytes b) { return ::read(fd, b.data(), b.size()); }},
      {"readv", [](int fd, MutableBytes b) { return ::readv(fd, in_parts(b).data(), 3); }},
      {"preadv", [](int fd, MutableBytes b) { return ::preadv(fd, in_parts(b).data(), 3, 0); }},
      {"preadv2",
       [](int fd, MutableBytes b) { return ::preadv2(fd, in_parts(b).data(), 3, -1, 0); }},
      {"__read_chk",
       [](int fd, MutableBytes b) { return __read_chk(fd, b.data(), b.size(), b.size()); }},
      {"__pread64_chk",
       [](int fd, MutableBytes b) { return __pread64_chk(fd, b.data(), b.size(), 0, b.size()); }},
      {"fread", [](int fd, MutableBytes b) {
         return through_stream(fd, "r",
                               [&](FILE* from) { return std::fread(b.data(), 1, b.size(), from); });
       }}};
  run([&] {
    std::mt19937 random(1);
    const Noise noise(5 * kMiB, 1);
    for (size_t way = 0; way < std::size(writes); ++way) {
      for (const size_t most : {size_t{20'000}, 4 * kMiB}) {
        const size_t size = most - random() % (most / 4);
        const MutableBytes source = noise.bytes().subspan(random() % kMiB, size);
        const MutableBytes target = untouched(size + 8).subspan(random() % 8, size);
        const int file = new_file();
        put_away(source);
        EXPECT_EQ(writes[way].second(file, source), size) << writes[way].first;
        EXPECT_TRUE(same(contents_of(file), source)) << writes[way].first;
        ::lseek(file, 0, SEEK_SET);
        EXPECT_EQ(reads[way].second(file, target), size) << reads[way].first;
        EXPECT_TRUE(same(target, source)) << reads[way].first;
        ::close(file);
      }
    }
  });
}

TEST_P(Transfers, AStreamMayHaveAManagedBuffer) {
  run([&] {
    const MutableBytes buffer = untouched(kMiB);
    const int file = new_file();
    through_stream(file, "w", [&](FILE* stream) {
      std::setvbuf(stream, reinterpret_cast<char*>(buffer.data()), _IOFBF, buffer.size());
      std::fprintf(stream, "%d words", 2);
      put_away(buffer);
      return 0;
    });
    EXPECT_TRUE(same(contents_of(file), std::as_bytes(std::span(std::string_view("2 words")))));
  });
}

TEST_P(Transfers, ErrorsAreThoseOfOrdinaryMemory) {
  run([&] {
    const OpenModel model = open_model(sample().capsule);
    const MutableBytes weights = tensor_bytes(model, "large");
    const auto error_of = [](ssize_t result) { return result < 0 ? errno : 0; };
    const int file = new_file();
    EXPECT_EQ(error_of(::write(-1, weights.data(), kMiB)), EBADF);
    EXPECT_EQ(error_of(::pwrite(file, weights.data(), kMiB, -1)), EINVAL);
    EXPECT_EQ(error_of(::write(::open("/dev/full", O_WRONLY), weights.data(), 5 * kMiB)), ENOSPC);
    EXPECT_EQ(::write(file, weights.data(), 0), 0);
    EXPECT_EQ(::write(file, weights.data(), 10), 10);
    EXPECT_EQ(error_of(::pread(file, weights.data() + 1, 10, 0)), EFAULT);
    EXPECT_TRUE(same(weights, sample().large));
  });
}

TEST_P(Transfers, DirectOnesWithstandEviction) {
  run([&] {
    const int file = new_file(O_DIRECT);
    const Noise source(8 * kMiB, 1);
    const MutableBytes target = untouched(8 * kMiB);
    const std::jthread evictor([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        for (const MutableBytes range : {source.bytes(), target}) {
          memx_sleep(range.data(), range.size(), MEMX_SLEEP_POOL);
          ::usleep(2000);
        }
      }
    });
    for (uint64_t seed = 1; seed <= 4; ++seed) {
      source.fill(seed);
      ASSERT_EQ(::pwrite(file, source.bytes().data(), 8 * kMiB, 0), 8 * kMiB);
      ASSERT_EQ(::pread(file, target.data(), 8 * kMiB, 0), 8 * kMiB);
      ASSERT_TRUE(same(target, source.bytes()));
    }
  });
}

TEST_P(Transfers, APipeKeepsWhatWasSplicedIntoIt) {
  run([] {
    std::array<int, 2> ends{};
    ASSERT_EQ(::pipe(ends.data()), 0);
    const OpenModel model = open_model(sample().capsule);
    const MutableBytes weights = tensor_bytes(model, "large");
    constexpr size_t kPart = 16 * kKiB;
    for (size_t i = 0; i < 2; ++i) {
      const iovec part{&weights[i * kPart], kPart};
      touch(part.iov_base);
      ASSERT_EQ(::vmsplice(ends[1], &part, 1, 0), kPart);
    }
    // Other frames take the pages that these were in.
    EXPECT_TRUE(Noise(2 * kBudget, 1).is(1));
    const MutableBytes back = untouched(kMiB);
    const iovec whole{back.data(), back.size()};
    ASSERT_EQ(::vmsplice(ends[0], &whole, 1, 0), 2 * kPart);
    EXPECT_TRUE(same(back.first(2 * kPart), Bytes(sample().large).first(2 * kPart)));
  });
}

TEST_P(Transfers, AStreamTakesAnySizeAndAReadDoesNotWaitForMore) {
  run([] {
    const auto [near, far] = socket_pair(SOCK_STREAM);
    const OpenModel model = open_model(sample().capsule);
    const MutableBytes weights = tensor_bytes(model, "large");
    const MutableBytes target = untouched(weights.size());
    {
      const std::jthread sender([&, fd = near] {
        EXPECT_EQ(::send(fd, weights.data(), weights.size(), 0), std::ssize(weights));
      });
      EXPECT_EQ(::recv(far, target.data(), target.size(), MSG_WAITALL), std::ssize(target));
    }
    EXPECT_TRUE(same(target, sample().large));

    const ssize_t taken = ::send(near, weights.data(), weights.size(), MSG_DONTWAIT);
    ASSERT_GT(taken, 0);
    const MutableBytes rest = untouched(weights.size());
    EXPECT_GT(::recv(far, rest.data(), rest.size(), MSG_PEEK), 0);
    for (ssize_t done = 0; done < taken;) {
      const ssize_t count = __recv_chk(far, &rest[done], rest.size() - done, rest.size(), 0);
      ASSERT_GT(count, 0);
      done += count;
    }
    EXPECT_TRUE(same(rest.first(taken), weights.first(taken)));
  });
}

TEST_P(Transfers, ADatagramStaysWholeWithItsDescriptor) {
  run([&] {
    const auto [near, far] = socket_pair(SOCK_DGRAM);
    // More than a piece of a stream, and as much as any user may have.
    constexpr int kSize = 300'000;
    ASSERT_EQ(::setsockopt(near, SOL_SOCKET, SO_SNDBUF, &kSize, sizeof kSize), 0);
    const Noise noise(kSize, 1);
    const int file = new_file();
    const MutableBytes control = untouched(2 * kPageSize);
    std::array parts = in_parts(noise.bytes());
    msghdr message{nullptr, 0, parts.data(), 3, control.data(), CMSG_SPACE(sizeof file), 0};
    *CMSG_FIRSTHDR(&message) = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &file, sizeof file);
    put_away(noise.bytes());
    put_away(control);
    ASSERT_EQ(::sendmsg(near, &message, 0), kSize);

    const MutableBytes target = untouched(kMiB);
    parts = in_parts(target);
    message.msg_control = &control[kPageSize];
    ASSERT_EQ(::recvmsg(far, &message, 0), kSize);
    EXPECT_TRUE(same(target.first(kSize), noise.bytes()));
    ASSERT_NE(CMSG_FIRSTHDR(&message), nullptr);
    EXPECT_EQ(CMSG_FIRSTHDR(&message)->cmsg_type, SCM_RIGHTS);

    put_away(noise.bytes());
    ASSERT_EQ(::write(near, noise.bytes().data(), kSize), kSize);
    const MutableBytes little = untouched(kPageSize);
    EXPECT_EQ(::recvfrom(far, little.data(), 100, MSG_TRUNC, nullptr, nullptr), kSize);
    EXPECT_TRUE(same(little.first(100), noise.bytes().first(100)));
    EXPECT_EQ(touch(&little[100]), std::byte{0});
  });
}

TEST_P(Transfers, BatchesOfMessages) {
  run([] {
    const auto [near, far] = socket_pair(SOCK_DGRAM);
    const Noise noise(3 * kPageSize, 1);
    const MutableBytes target = untouched(3 * kPageSize);
    std::array<iovec, 3> parts{};
    std::array<mmsghdr, 3> batch{};
    const auto point_at = [&](MutableBytes bytes) {
      for (size_t i = 0; i < batch.size(); ++i) {
        parts[i] = {&bytes[i * kPageSize], kPageSize};
        batch[i] = {{nullptr, 0, &parts[i], 1, nullptr, 0, 0}, 0};
      }
    };
    put_away(noise.bytes());
    point_at(noise.bytes());
    ASSERT_EQ(::sendmmsg(near, batch.data(), 2, 0), 2);
    point_at(target);
    timespec timeout{60, 0};
    ASSERT_EQ(::recvmmsg(far, batch.data(), 3, MSG_WAITFORONE, &timeout), 2);
    EXPECT_EQ(batch[1].msg_len, kPageSize);
    EXPECT_LT(timeout.tv_sec, 60);
    EXPECT_TRUE(same(target.first(2 * kPageSize), noise.bytes().first(2 * kPageSize)));
  });
}

TEST_P(Transfers, QueuesAndRandomBytes) {
  run([] {
    const Noise noise(kPageSize, 1);
    const MutableBytes message = noise.bytes().first(1000);
    const std::string name = fmt::format("/memx-test-{}", ::getpid());
    const mqd_t queue = ::mq_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600, nullptr);
    ::mq_unlink(name.c_str());
    MutableBytes target = untouched(kPageSize);
    put_away(message);
    EXPECT_EQ(::mq_send(queue, reinterpret_cast<char*>(message.data()), message.size(), 0), 0);
    EXPECT_EQ(::mq_receive(queue, reinterpret_cast<char*>(target.data()), kPageSize,
                           reinterpret_cast<unsigned*>(untouched(4).data())),
              1000);
    EXPECT_TRUE(same(target.first(1000), message));

    const int old_queue = ::msgget(IPC_PRIVATE, 0600);
    *reinterpret_cast<long*>(message.data()) = 1;
    put_away(message);
    target = untouched(kPageSize);
    EXPECT_EQ(::msgsnd(old_queue, message.data(), 1000 - sizeof(long), 0), 0);
    EXPECT_EQ(::msgrcv(old_queue, target.data(), 1000, 0, IPC_NOWAIT), 1000 - sizeof(long));
    ::msgctl(old_queue, IPC_RMID, nullptr);
    EXPECT_TRUE(same(target.first(1000), message));

    target = untouched(kMiB);
    EXPECT_EQ(::getrandom(target.data(), kMiB, 0), kMiB);
    EXPECT_FALSE(same(target.last(64), untouched(64)));
    EXPECT_EQ(::getentropy(untouched(64).data(), 64), 0);
  });
}

TEST_P(Transfers, AppendedRecordsAreNotInterleaved) {
  run([&] {
    constexpr size_t kRecord = 5 * kMiB;
    const int file = new_file(O_APPEND);
    const auto append = [&](int letter) {
      const MutableBytes record = untouched(kRecord);
      std::memset(record.data(), letter, kRecord);
      for (int i = 0; i < 3; ++i) {
        put_away(record);
        EXPECT_EQ(::write(file, record.data(), kRecord), kRecord);
      }
    };
    std::thread other(append, 'a');
    append('b');
    other.join();
    const std::vector<std::byte> log = contents_of(file);
    ASSERT_EQ(log.size(), 6 * kRecord);
    for (size_t at = 0; at < log.size(); at += kMiB) EXPECT_EQ(log[at], log[at - at % kRecord]);
  });
}

TEST_P(Transfers, AThreadCanBeCancelledInOne) {
#if defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "AddressSanitizer does not follow a cancelled thread's stack";
#endif
  run([] {
    static const int fd = socket_pair(SOCK_STREAM)[0];
    const auto read_for_ever = [](void* data) -> void* {
      while (::read(fd, data, kMiB) != 0) {
      }
      return nullptr;
    };
    pthread_t thread{};
    void* result = nullptr;
    ASSERT_EQ(::pthread_create(&thread, nullptr, read_for_ever, untouched(kMiB).data()), 0);
    ::pthread_cancel(thread);
    ::pthread_join(thread, &result);
    EXPECT_EQ(result, PTHREAD_CANCELED);
  });
}

}  // namespace
}  // namespace memx::test
