// Writes a capsule from pages that are already encoded.
#pragma once

#include "capsule/catalog.h"
#include "capsule/duplicate_table.h"
#include "core/sys/pending_file.h"

namespace memx {

/// Needs about 1 MiB besides the catalog, however many pages pass through it. Nothing appears at
/// the path unless finish() succeeds, and after a failed write every call fails. Not thread-safe.
class CapsuleWriter {
 public:
  static Result<CapsuleWriter> create(const std::string& path, sys::Existing existing);

  /// From now on a page that equals an earlier one is stored once. Takes DuplicateTable::kSize.
  void share_duplicates() { duplicates_.emplace(); }
  uint64_t duplicate_pages() const { return duplicate_pages_; }

  /// The image's next page.
  Status append(EncodedPage page);
  /// The next page after the image, for files' bytes that are in no tensor. Ends the image.
  Status append_extra(EncodedPage page);

  /// In the order of their offsets, before or after their pages. Names are distinct. The shape
  /// must match the size if safetensors knows the dtype; any other dtype, such as "", is bytes.
  void add_tensor(Tensor tensor, Attributes attributes = {});
  void add_file(StoredFile file);

  /// Completes the capsule without publishing it, and opens it for reading from the disk. Only
  /// finish() may follow.
  Result<sys::File> read_back();

  /// Publishes the capsule and returns its size. EINVAL if the tensors or files break the format's
  /// rules. The last call.
  Result<uint64_t> finish();

 private:
  /// Gathers small appends into large writes.
  class Stream {
   public:
    Stream(sys::PendingFile file, size_t buffer_size);
    Status append(Bytes bytes);
    Status flush();
    /// Of what has been appended.
    Status read(uint64_t offset, MutableBytes out) const;
    sys::PendingFile& pending() { return file_; }

   private:
    sys::PendingFile file_;
    std::vector<std::byte> buffer_;
    uint64_t flushed_ = 0;
  };

  CapsuleWriter(sys::PendingFile output, sys::PendingFile entries);

  Status store(EncodedPage page);
  Result<format::Entry> store_once(const format::Entry& entry, Bytes bytes);
  Status complete();
  Status write_catalog();
  Status write_index();

  Stream output_;
  /// The index's entries, until the data has ended. Never published.
  Stream entries_;
  format::Header header_;
  Catalog catalog_;
  std::optional<DuplicateTable> duplicates_;
  uint64_t duplicate_pages_ = 0;
  bool complete_ = false;
  Status failure_;
};

}  // namespace memx
