#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/units.h"

namespace memx::test {

/// A fresh folder under /var/tmp, which unlike /tmp is on a disk. Removed with its contents.
class ScratchDir {
 public:
  ScratchDir();
  ScratchDir(const ScratchDir&) = delete;
  ~ScratchDir();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

std::vector<std::byte> read_file(const std::string& path);
void write_file(const std::string& path, Bytes contents);
void write_file(const std::string& path, std::string_view contents);

}  // namespace memx::test
