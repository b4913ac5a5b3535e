#include "core/sys/shared_block.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/sys/folder_names.h"
#include "core/sys/unnamed_file.h"

namespace memx::sys {
namespace {

/// The entries of a folder whose names are numbers.
Result<std::vector<int>> numbers_in(const std::string& path) {
  MEMX_ASSIGN(const std::vector<std::string> names, names_in_folder(path));
  std::vector<int> numbers;
  for (const std::string_view name : names) {
    int number = 0;
    if (std::from_chars(name.begin(), name.end(), number).ptr == name.end()) {
      numbers.push_back(number);
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

bool leads_to_block(const std::string& link, std::string_view name) {
  std::array<char, 128> target;
  const ssize_t size = ::readlink(link.c_str(), target.data(), target.size());
  return size > 0 &&
         std::string_view(target.data(), size) == fmt::format("/memfd:{} (deleted)", name);
}

}  // namespace

Result<SharedBlock> SharedBlock::create(const char* name, size_t size) {
  // Growing a memfd past this limit would end the process with SIGXFSZ.
  if (file_size_limit() < size) {
    return fail(EFBIG, "the limit on file sizes is below {}", format_size(size));
  }
  Descriptor descriptor =
      Descriptor::from([&] { return ::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  const Descriptor::Number fd = descriptor.get();
  if (!descriptor.valid() || ::ftruncate(fd, static_cast<off_t>(size)) != 0) {
    return system_failure(errno, "cannot make a memfd");
  }
  void* const start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (start == MAP_FAILED) return system_failure(errno, "cannot map a memfd");
  SharedBlock block(std::move(descriptor), {static_cast<std::byte*>(start), size});

  if (::fchmod(fd, S_IRUSR) != 0 || ::fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    return system_failure(errno, "cannot protect a memfd");
  }
  // Linux before 5.1 and gVisor lack this seal. There the file's mode alone keeps writers out.
  ::fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
  return block;
}

SharedBlock::~SharedBlock() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

Result<std::vector<int>> process_ids() { return numbers_in("/proc"); }

std::vector<std::string> find_shared_blocks(int pid, std::string_view name) {
  const Result<std::vector<int>> descriptors = numbers_in(fmt::format("/proc/{}/fd", pid));
  if (!descriptors.ok()) return {};
  std::vector<std::string> paths;
  for (const int fd : *descriptors) {
    std::string path = fmt::format("/proc/{}/fd/{}", pid, fd);
    if (leads_to_block(path, name)) paths.push_back(std::move(path));
  }
  return paths;
}

Result<File> open_shared_block(const std::string& path, std::string_view name) {
  // The number may stand for a device or a pipe by now, which opening would disturb.
  const Descriptor place = Descriptor::open(path.c_str(), O_PATH);
  const std::string own_link = fmt::format("/proc/self/fd/{}", int{place.get()});
  if (!place.valid() || !leads_to_block(own_link, name)) {
    return fail(ENOENT, "{}: the block is gone", path);
  }
  Descriptor descriptor = Descriptor::open(own_link.c_str(), O_RDONLY | O_NONBLOCK);
  if (!descriptor.valid()) {
    const int error = errno;
    return system_failure(error, "cannot open").in(path);
  }
  return File(std::move(descriptor), path, false);
}

}  // namespace memx::sys
