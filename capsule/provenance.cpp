#include "capsule/provenance.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/checksum.h"

namespace memx {

std::optional<Provenance> Provenance::of(const Image& image) {
  Provenance provenance(image);
  provenance.add(image.page_count());
  return image.describe(provenance) ? std::optional(std::move(provenance)) : std::nullopt;
}

void Provenance::add(uint64_t number) {
  key_ = checksum(std::as_bytes(std::span(&number, 1)), key_);
}

void Provenance::add(std::string_view text) {
  key_ = checksum(std::as_bytes(std::span(text)), key_);
}

void Provenance::add(const sys::FileStamp& stamp) {
  key_ = checksum(std::as_bytes(std::span(&stamp, 1)), key_);
}

void Provenance::add(PlainFile& file) {
  add(file.first_stamp());
  add(file.first_samples());
  files_.push_back(&file);
}

bool Provenance::is_first_version() const {
  return std::ranges::all_of(files_,
                             [](const PlainFile* file) { return file->acceptances() == 0; });
}

std::optional<std::vector<std::byte>> Provenance::evidence(PageRange pages) const {
  std::vector<Witness> witnesses;
  if (!files_.empty()) {
    pages.count = std::min(pages.count, left_after(image_->page_count(), pages.first));
    std::vector<Piece> pieces;
    if (!image_->locate(pages, pieces).ok()) return std::nullopt;
    std::set<std::pair<const sys::File*, uint64_t>> places;
    for (const Piece& piece : pieces) {
      if (piece.size == 0) continue;
      places.emplace(piece.file, piece.offset / kFrameSize);
      places.emplace(piece.file, (piece.offset + piece.size - 1) / kFrameSize);
    }
    for (const auto& [file, place] : places) {
      const auto plain =
          std::ranges::find(files_, file, [](const PlainFile* known) { return &known->file(); });
      if (plain == files_.end()) continue;
      for (const SeenBlocks::Record& record : (*plain)->records_of(place)) {
        witnesses.push_back({static_cast<uint64_t>(plain - files_.begin()), record});
      }
    }
  }
  // Last, since the records may be of a later version from the moment that this fails.
  if (!is_first_version()) return std::nullopt;
  const Bytes bytes = std::as_bytes(std::span(witnesses));
  return std::vector(bytes.begin(), bytes.end());
}

bool Provenance::accept(Bytes evidence) const {
  if (!is_first_version()) return false;
  for (; evidence.size() >= sizeof(Witness); evidence = evidence.subspan(sizeof(Witness))) {
    Witness witness;
    std::memcpy(static_cast<void*>(&witness), evidence.data(), sizeof witness);
    if (!files_.at(witness.file)->accept(witness.record)) return false;
  }
  return true;
}

}  // namespace memx
