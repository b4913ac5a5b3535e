#include "gpu/feed/packer.h"

#include <array>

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
  const auto size_of = [&](uint64_t page) { return std::min(kPageSize, size - page * kPageSize); };
  const auto add_stored = [&](uint64_t number, std::optional<EncodedPage> stored) -> Status {
    const uint64_t page = number - start / kPageSize;
    Bytes plain(source.data + offset + page * kPageSize, size_of(page));
    if (stored && stored->codec == Codec::kRaw && stored->bytes.size() >= plain.size()) {
      plain = stored->bytes.first(plain.size());
    } else if (stored) {
      // A checksum does not show that a page is a valid encoding, and the kernel would find out
      // when it is too late to tell the caller.
      uint8_t& proven = proven_[tensor][offset / kPageSize + page];
      const bool as_stored = stored->codec != Codec::kRaw && decode::kernel_decodes(stored->codec);
      if (proven == 0 || !as_stored) {
        if (const Status status = decoder.decode(*stored, scratch); !status.ok()) {
          return status.in(fmt::format("page {}", number));
        }
      }
      proven = 1;
      if (as_stored) {
        writer.add(*stored);
        return {};
      }
      plain = Bytes(scratch).first(plain.size());
    }
    writer.add(from_plain(encoder, plain, source.element, form));
    return {};
  };

  if (from_store) {
    MEMX_TRY(source.space->visit({start / kPageSize, pages}, std::ref(add_stored)));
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
