#include "gpu/feed/packer.h"

#include <array>

#include "uffd/page_lease.h"

namespace memx::gpu {
namespace {

EncodedPage from_plain(Encoder& encoder, Bytes plain, Element element, Packer::Form form) {
  // Plain bytes would end up in zstd, if anywhere.
  if (form == Packer::Form::kSmallest && element != Element::kBytes) {
    const EncodedPage page = encoder.encode(plain, {element, Role::kWeight});
    if (decode::kernel_decodes(page.codec)) return page;
  }
  return {Codec::kRaw, plain};
}

}  // namespace

Packer::Packer(std::span<const HostTensor> sources) : sources_(sources) {
  proven_.reserve(sources.size());
  for (const HostTensor& source : sources) proven_.emplace_back(divide_up(source.size, kPageSize));
}

Result<Packed> Packer::pack(size_t tensor, uint64_t offset, size_t size, Form form,
                            MutableBytes room) {
  const HostTensor& source = sources_[tensor];
  const uint64_t start = source.space ? source.data - source.space->data() + offset : 0;
  // Stored pages are of use only where they are cut as the tensor's are.
  const bool from_store = source.space != nullptr && start % kPageSize == 0;
  // Less than a page is not worth a launch.
  if (form == Form::kPlain || size < kPageSize || (form == Form::kAsStored && !from_store)) {
    MEMX_TRY(source.read(offset, room.first(size)));
    return Packed{room.first(size)};
  }

  const uint64_t pages = divide_up(size, kPageSize);
  decode::BatchWriter writer(room, pages);
  Encoder encoder;
  Decoder decoder;
  alignas(64) std::array<std::byte, kPageSize> scratch;
  alignas(64) std::array<std::byte, kPageSize> gathered;
  const auto size_of = [&](uint64_t page) { return std::min(kPageSize, size - page * kPageSize); };
  const auto add_leased = [&](const PageLease& lease, uint64_t number) -> Status {
    const uint64_t page = number - start / kPageSize;
    MEMX_ASSIGN(const EncodedPage stored, lease.page(number, gathered));
    Bytes plain;
    if (stored.codec == Codec::kRaw && stored.bytes.size() >= size_of(page)) {
      plain = stored.bytes.first(size_of(page));
    } else {
      // A checksum does not show that a page is a valid encoding, and the kernel would find out
      // when it is too late to tell the caller.
      std::atomic<bool>& proven = proven_[tensor][offset / kPageSize + page];
      const bool as_stored = stored.codec != Codec::kRaw && decode::kernel_decodes(stored.codec);
      if (!as_stored || !proven.load(std::memory_order_relaxed)) {
        if (const Status status = decoder.decode(stored, scratch); !status.ok()) {
          return status.in(fmt::format("page {}", number));
        }
        proven.store(true, std::memory_order_relaxed);
      }
      if (as_stored) {
        writer.add(stored);
        return {};
      }
      plain = Bytes(scratch).first(size_of(page));
    }
    writer.add(from_plain(encoder, plain, source.element, form));
    return {};
  };

  if (from_store) {
    const PageRange all{start / kPageSize, pages};
    for (uint64_t number = all.first; number < all.end();) {
      MEMX_ASSIGN(const PageLease lease, source.space->lease(all.from(number)));
      for (; number < lease.pages().end(); ++number) MEMX_TRY(add_leased(lease, number));
    }
  } else {
    for (uint64_t page = 0; page < pages; ++page) {
      const MutableBytes part(scratch.data(), size_of(page));
      MEMX_TRY(source.read(offset + page * kPageSize, part));
      writer.add(from_plain(encoder, part, source.element, form));
    }
  }
  const std::optional<Bytes> plain = writer.plain();
  // The encoder drops the zeros at the end of a page, and only the kernel would put them back.
  return plain && plain->size() == size ? Packed{*plain} : Packed{writer.batch(), true};
}

}  // namespace memx::gpu
