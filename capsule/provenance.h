// What an image's pages come from, so that pages from another process can be trusted as one's own.
#pragma once

#include "capsule/image.h"
#include "capsule/source/plain_file.h"

namespace memx {

/// Two images with the same key had the same pages when they were opened. A file without checksums
/// may be written later, which each process notices by comparing it with what it has seen. So
/// pages travel with *evidence*: their reader's record of those blocks of the file.
/// Thread-safe once made; the image outlives it.
class Provenance {
 public:
  static std::optional<Provenance> of(const Image& image);

  // For Image::describe().
  void add(uint64_t number);
  void add(std::string_view text);
  void add(const sys::FileStamp& stamp);
  void add(PlainFile& file);

  uint64_t key() const { return key_; }
  /// For pages that have been read. Nothing once a file may no longer be the key's version.
  std::optional<std::vector<std::byte>> evidence(PageRange pages) const;
  /// Records the pages as seen. False, and they must not be used, in the same case.
  bool accept(Bytes evidence) const;

 private:
  struct Witness {
    /// A position in `files_`.
    uint64_t file;
    SeenBlocks::Record record;
  };

  explicit Provenance(const Image& image) : image_(&image) {}
  bool is_first_version() const;

  const Image* image_;
  uint64_t key_ = 0;
  std::vector<PlainFile*> files_;
};

}  // namespace memx
