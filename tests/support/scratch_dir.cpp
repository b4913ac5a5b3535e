#include "tests/support/scratch_dir.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace memx::test {

ScratchDir::ScratchDir() : path_("/var/tmp/memx-test-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
}

ScratchDir::~ScratchDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::byte> read_file(const std::string& path) {
  std::vector<std::byte> contents(std::filesystem::file_size(path));
  std::ifstream in(path, std::ios::binary);
  in.read(reinterpret_cast<char*>(contents.data()), static_cast<std::streamsize>(contents.size()));
  if (!in) throw std::runtime_error("cannot read " + path);
  return contents;
}

void write_file(const std::string& path, Bytes contents) {
  write_file(path, {reinterpret_cast<const char*>(contents.data()), contents.size()});
}

void write_file(const std::string& path, std::string_view contents) {
  std::ofstream out(path, std::ios::binary | std::ios::trunc);
  if (!(out << contents << std::flush)) throw std::runtime_error("cannot write " + path);
}

}  // namespace memx::test
