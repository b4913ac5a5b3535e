#include "core/watch/block.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "core/checksum.h"

namespace memx::watch {
namespace {

// Padding would put stray bytes of the process into the block.
static_assert(std::has_unique_object_representations_v<Totals> &&
              std::has_unique_object_representations_v<Area>);

Status damaged(std::string_view how) { return fail(EIO, "its counters are damaged: {}", how); }
Status torn() { return fail(EAGAIN, "its counters are torn: an update has not been finished"); }

Result<Header> read_header(const sys::File& file) {
  Header header{};
  MEMX_ASSIGN(const size_t size, file.read_some(0, std::as_writable_bytes(std::span(&header, 1))));
  if (header.sequence == 0 && header.magic == decltype(header.magic){}) {
    return fail(ENODATA, "it has not published any counters yet");
  }
  if (header.sequence == 1) return torn();
  if (header.magic != kMagic) return damaged("they do not start as they should");
  if (header.version != kVersion) {
    return fail(EPROTO, "its counters are of version {}, not {}; use the memx-top of its own memx",
                header.version, kVersion);
  }
  if (size < sizeof header) return damaged("they are cut short");
  return header;
}

Result<Figures> parse(Bytes body) {
  if (body.size() < sizeof(Totals) || (body.size() - sizeof(Totals)) % sizeof(Area) != 0) {
    return damaged("their size is impossible");
  }
  Figures figures;
  std::memcpy(&figures.totals, body.data(), sizeof(Totals));
  const Bytes areas = body.subspan(sizeof(Totals));
  figures.areas.resize(areas.size() / sizeof(Area));
  std::ranges::copy(areas, std::as_writable_bytes(std::span(figures.areas)).begin());

  const auto in_range = [](const Area& area) {
    return area.kind <= Area::Kind::kVbar && area.cell_count <= kMostCells;
  };
  if (figures.totals.placement_count > kMostNodes || figures.totals.bucket_count > kMostBuckets ||
      !std::ranges::all_of(figures.areas, in_range)) {
    return damaged("a count is out of range");
  }
  return figures;
}

Result<Figures> read_once(const sys::File& file) {
  MEMX_ASSIGN(const Header before, read_header(file));
  std::vector<std::byte> body(std::min<size_t>(before.size, kBlockSize - sizeof(Header)));
  MEMX_ASSIGN(const size_t size, file.read_some(sizeof(Header), body));
  MEMX_ASSIGN(const Header after, read_header(file));
  // The kernel copies a header in no particular order, so all of it has to have stood still.
  if (before.sequence % 2 != 0 || std::memcmp(&before, &after, sizeof before) != 0) return torn();
  if (size != before.size) return damaged("they are cut short");
  if (checksum(body, before.sequence) != before.checksum) return damaged("wrong checksum");
  return parse(body);
}

}  // namespace

void write_block(MutableBytes block, const Figures& figures) {
  MEMX_CHECK(block.size() >= kBlockSize && figures.areas.size() <= kMostAreas);
  auto& header = *reinterpret_cast<Header*>(block.data());
  const Bytes areas = std::as_bytes(std::span(figures.areas));
  const MutableBytes body = block.subspan(sizeof header, sizeof(Totals) + areas.size());

  const std::atomic_ref sequence(header.sequence);
  const uint64_t finished = sequence.fetch_add(1) + 2;
  std::memcpy(body.data(), &figures.totals, sizeof(Totals));
  std::ranges::copy(areas, body.begin() + sizeof(Totals));
  header.magic = kMagic;
  header.version = kVersion;
  header.size = static_cast<uint32_t>(body.size());
  header.checksum = checksum(body, finished);
  sequence.store(finished);
}

Result<Figures> read_block(const sys::File& file) {
  // A write takes microseconds, unless its thread loses its core halfway.
  constexpr int kTries = 20;
  for (int tries = 1;; ++tries) {
    Result<Figures> figures = read_once(file);
    if (figures.status().code() != EAGAIN || tries == kTries) return figures;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace memx::watch
