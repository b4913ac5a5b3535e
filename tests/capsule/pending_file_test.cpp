#include "core/sys/pending_file.h"

#include <filesystem>

#include <sys/stat.h>

#include "tests/capsule/models.h"

namespace {
bool proc_is_missing = false;
}

// Without /proc an unnamed file cannot be linked, which leads to the same path as no O_TMPFILE.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
extern "C" int __real_access(const char* path, int mode);
extern "C" int __wrap_access(const char* path, int mode) {
  return proc_is_missing ? -1 : __real_access(path, mode);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace memx::test {
namespace {

using sys::Existing;
using sys::PendingFile;
using testing::ElementsAre;

class HiddenName : public testing::Test {
 protected:
  HiddenName() { proc_is_missing = true; }
  ~HiddenName() override { proc_is_missing = false; }

  PendingFile written(Existing existing, const Buffer& contents) {
    PendingFile file = must(PendingFile::create(path, existing));
    EXPECT_OK(file.write(0, contents));
    return file;
  }

  ScratchDir dir;
  const std::string path = dir / "file";
  const Buffer first = random_bytes(10, 1);
  const Buffer second = random_bytes(5, 2);
};

TEST_F(HiddenName, GoesWithAnAbandonedFile) {
  {
    const PendingFile file = written(Existing::kRefuse, first);
    EXPECT_THAT(names_in(dir.path()), ElementsAre(testing::StartsWith(".memx-")));
  }
  EXPECT_THAT(names_in(dir.path()), testing::IsEmpty());
}

TEST_F(HiddenName, IsAsPrivateAsTheFileThatItIsToReplace) {
  namespace fs = std::filesystem;
  write_file(path, first);
  fs::permissions(path, fs::perms{0600});
  const PendingFile file = written(Existing::kReplace, second);
  EXPECT_THAT(names_in(dir.path()), testing::SizeIs(2));
  for (const fs::directory_entry& entry : fs::directory_iterator(dir.path())) {
    EXPECT_EQ(entry.status().permissions(), fs::perms{0600}) << entry.path();
  }
}

TEST_F(HiddenName, BelongsToTheOwnerOfTheFileThatItReplaces) {
  write_file(path, first);
  if (::chown(path.c_str(), 1234, 5678) != 0) GTEST_SKIP() << "giving a file away needs root";
  ASSERT_EQ(::chmod(path.c_str(), 0640), 0);
  EXPECT_OK(written(Existing::kReplace, second).publish());
  struct stat facts{};
  ASSERT_EQ(::stat(path.c_str(), &facts), 0);
  EXPECT_EQ(std::tuple(facts.st_uid, facts.st_gid, facts.st_mode & 0777),
            std::tuple(1234U, 5678U, 0640U));
}

TEST_F(HiddenName, ReplacesOnlyWhenAsked) {
  {
    PendingFile late = written(Existing::kRefuse, second);
    EXPECT_OK(written(Existing::kRefuse, first).publish());
    EXPECT_THAT(late.publish(), FailsWith(EEXIST, path));
  }
  EXPECT_EQ(read_file(path), first);
  EXPECT_OK(written(Existing::kReplace, second).publish());
  EXPECT_EQ(read_file(path), second);
  EXPECT_THAT(names_in(dir.path()), ElementsAre("file"));
}

}  // namespace
}  // namespace memx::test
