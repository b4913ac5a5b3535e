#include "tools/memx-run/program.h"

#include <elf.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cstring>

#include "capsule/printable.h"
#include "core/sys/file.h"
#include "core/text.h"

namespace memx::launcher {
namespace {

std::optional<std::string> search_path(const std::string& command) {
  if (command.find('/') != command.npos) return command;
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : text::split(folders ? folders : "/bin:/usr/bin", ":")) {
    std::string path = fmt::format("{}/{}", folder, command);
    struct stat facts{};
    if (::stat(path.c_str(), &facts) == 0 && S_ISREG(facts.st_mode) &&
        ::access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return std::nullopt;
}

/// Empty unless the file has them all.
template <class Record>
std::vector<Record> read_records(const sys::File& file, uint64_t offset, uint64_t count) {
  if (count > kMiB / sizeof(Record) || offset > INT64_MAX) return {};
  std::vector<Record> records(count);
  if (!file.read(offset, as_writable_bytes(std::span(records))).ok()) records.clear();
  return records;
}

std::string read_text(const sys::File& file, uint64_t offset, uint64_t size) {
  const std::vector<char> letters = read_records<char>(file, offset, size);
  return {letters.begin(), letters.end()};
}

bool gains_privileges(const std::string& path) {
  struct stat facts{};
  struct statvfs mount{};
  if (::stat(path.c_str(), &facts) != 0 || ::statvfs(path.c_str(), &mount) != 0) return false;
  if ((mount.f_flag & ST_NOSUID) != 0) return false;
  return ((facts.st_mode & S_ISUID) != 0 && facts.st_uid != ::getuid()) ||
         ((facts.st_mode & S_ISGID) != 0 && facts.st_gid != ::getgid()) ||
         (::getuid() != 0 && ::getxattr(path.c_str(), "security.capability", nullptr, 0) > 0);
}

/// Empty for a static program.
std::string loader_of(const sys::File& file, const Elf64_Ehdr& header) {
  for (const auto& segment : read_records<Elf64_Phdr>(file, header.e_phoff, header.e_phnum)) {
    if (segment.p_type == PT_INTERP) return read_text(file, segment.p_offset, segment.p_filesz);
  }
  return "";
}

bool is_go(const sys::File& file, const Elf64_Ehdr& header) {
  const auto sections = read_records<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  if (header.e_shstrndx >= sections.size()) return false;
  const Elf64_Shdr& names = sections[header.e_shstrndx];
  return read_text(file, names.sh_offset, names.sh_size).find(".go.buildinfo") != std::string::npos;
}

std::optional<Obstacle> examine_binary(const sys::File& file) {
  const std::string name = printable(file.path());
  const auto headers = read_records<Elf64_Ehdr>(file, 0, 1);
  if (headers.empty() || std::memcmp(headers[0].e_ident, ELFMAG, SELFMAG) != 0) return std::nullopt;
  const Elf64_Ehdr& header = headers.front();
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return Obstacle{name + " is a 32-bit program"};
  if (is_go(file, header)) {
    return Obstacle{name + " is a Go program, whose own calls bypass the C library"};
  }
  const std::string loader = loader_of(file, header);
  // The loader itself has none either, and does preload.
  if (loader.empty() && name.find("ld-linux") == name.npos) {
    return Obstacle{name + " is linked statically, so no library can be loaded into it"};
  }
  if (loader.find("ld-musl") == loader.npos) return std::nullopt;
  return Obstacle{name + " uses musl, and memx was built for glibc", true};
}

/// Nothing unless it is a script.
std::optional<std::string> interpreter_of(const sys::File& file) {
  constexpr size_t kLongestLine = 256;
  std::string line(kLongestLine, '\0');
  if (!file.read_some(0, as_writable_bytes(std::span(line))).ok() || !line.starts_with("#!")) {
    return std::nullopt;
  }
  line.resize(std::min(line.find_first_of(std::string_view("\n\0", 2)), line.size()));
  const auto words = text::split(std::string_view(line).substr(2), " \t");
  if (words.empty()) return std::nullopt;
  return std::string(words[words.size() == 2 && words[0].ends_with("/env") ? 1 : 0]);
}

}  // namespace

std::optional<Obstacle> find_obstacle(const std::string& command) {
  constexpr int kMostInterpreters = 4;
  std::optional<std::string> path = search_path(command);
  for (int depth = 0; path && depth <= kMostInterpreters; ++depth) {
    const Result<sys::File> file = sys::File::open(*path, sys::File::Caching::kBuffered);
    if (const auto interpreter = file.ok() ? interpreter_of(*file) : std::nullopt) {
      path = search_path(*interpreter);
    } else if (gains_privileges(*path)) {
      return Obstacle{printable(*path) +
                      " is setuid, setgid or has capabilities, so the loader preloads nothing"};
    } else {
      return file.ok() ? examine_binary(*file) : std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace memx::launcher
