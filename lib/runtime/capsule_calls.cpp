// Exporting the heap, and the process's one attached capsule.

#include "lib/boundary.h"
#include "lib/include/memx_runtime.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/lifecycle.h"
#include "lib/runtime/snapshot.h"

using namespace memx;
using namespace memx::runtime;

namespace {

/// Thread-safe. Readers share it, so a detach does not wait for them.
struct Attachment {
  explicit Attachment(Snapshot opened) : snapshot(std::move(opened)) {}

  const Snapshot snapshot;
  std::atomic<uint64_t> pages = 0, batch_pages = 0, batch_reads = 0;
};

/// Guards the_attachment().
constinit std::mutex attachment_mutex;

// Never destroyed, so that exit handlers can use it.
std::shared_ptr<Attachment>& the_attachment() {
  static auto* const attachment = new std::shared_ptr<Attachment>;
  return *attachment;
}

std::shared_ptr<Attachment> current_attachment() {
  const std::lock_guard lock(attachment_mutex);
  return the_attachment();
}

void replace_attachment(std::shared_ptr<Attachment> attachment) {
  const std::lock_guard lock(attachment_mutex);
  the_attachment().swap(attachment);
}

Result<std::shared_ptr<Attachment>> attached() {
  if (auto attachment = current_attachment()) return attachment;
  return fail(ENOENT, "no capsule is attached; call memx_runtime_capsule_attach() first");
}

Status attach(const char* directory) {
  replace_attachment(nullptr);
  MEMX_ASSIGN(const std::string path, read_path(directory));
  MEMX_ASSIGN(Snapshot snapshot, Snapshot::open(path));
  replace_attachment(std::make_shared<Attachment>(std::move(snapshot)));
  return {};
}

Status check_room_for_a_page(const void* dst, size_t room, const char* name) {
  MEMX_TRY(check_not_null(dst, "dst"));
  return room >= kPageSize ? Status()
                           : fail(EINVAL, "a {} of {} is below a page of 16384 bytes", name, room);
}

Status copy_page(Attachment& attachment, uint64_t rank, void* dst) {
  MEMX_TRY(attachment.snapshot.copy({&rank, 1}, static_cast<std::byte*>(dst), kPageSize).status());
  ++attachment.pages;
  return {};
}

}  // namespace

int memx_runtime_capsule_export(const char* directory, uint64_t* out_bytes) {
  tell(out_bytes, 0);
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const std::string path, read_path(directory));
    MEMX_ASSIGN(const auto heap, running_heap());
    MEMX_ASSIGN(const uint64_t size, Snapshot::write(*heap, path));
    tell(out_bytes, size);
    return attach(path.c_str());
  });
}

int memx_runtime_capsule_attach(const char* directory) {
  return guarded([&] { return attach(directory); });
}

int memx_runtime_capsule_detach() {
  const NoFork no_fork;
  replace_attachment(nullptr);
  return 0;
}

int memx_runtime_capsule_materialize(uint32_t pidx, void* dst, size_t capacity) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_room_for_a_page(dst, capacity, "capacity"));
    MEMX_ASSIGN(const auto attachment, attached());
    MEMX_ASSIGN(const uint64_t rank, attachment->snapshot.rank_of(pidx));
    return copy_page(*attachment, rank, dst);
  });
}

int memx_runtime_capsule_materialize_rank(uint64_t rank, void* dst, size_t capacity) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_room_for_a_page(dst, capacity, "capacity"));
    MEMX_ASSIGN(const auto attachment, attached());
    MEMX_TRY(attachment->snapshot.pidx_at(rank).status());
    return copy_page(*attachment, rank, dst);
  });
}

int memx_runtime_capsule_materialize_v(const uint32_t* pidxs, uint32_t count, void* dst,
                                       size_t stride) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(pidxs, "pidxs"));
    MEMX_TRY(check_room_for_a_page(dst, stride, "stride"));
    if (count == 0 || count - 1 > (PTRDIFF_MAX - kPageSize) / stride) {
      return fail(EINVAL, "no buffer holds {} pages at a stride of {}", count, stride);
    }
    MEMX_ASSIGN(const auto attachment, attached());
    std::vector<uint64_t> ranks(count);
    for (uint32_t i = 0; i < count; ++i) {
      MEMX_ASSIGN(ranks[i], attachment->snapshot.rank_of(pidxs[i]));
    }
    MEMX_ASSIGN(const uint64_t reads,
                attachment->snapshot.copy(ranks, static_cast<std::byte*>(dst), stride));
    attachment->pages += count;
    attachment->batch_pages += count;
    attachment->batch_reads += reads;
    return {};
  });
}

int memx_runtime_capsule_pidx_at(uint64_t rank, uint32_t* out_pidx) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out_pidx, "out_pidx"));
    MEMX_ASSIGN(const auto attachment, attached());
    MEMX_ASSIGN(*out_pidx, attachment->snapshot.pidx_at(rank));
    return {};
  });
}

int memx_runtime_capsule_stats(memx_runtime_capsule_stats_t* out_stats) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out_stats, "out_stats"));
    std::memset(out_stats, 0, sizeof *out_stats);
    const auto attachment = current_attachment();
    if (attachment == nullptr) return {};
    const Snapshot& snapshot = attachment->snapshot;
    out_stats->ent_count = snapshot.page_count();
    out_stats->spill_bytes = snapshot.stored_bytes();
    out_stats->page_bytes = snapshot.page_count() * kPageSize;
    out_stats->ledger_bytes = snapshot.index_bytes();
    out_stats->materialize_pages = attachment->pages;
    out_stats->materialize_bytes = out_stats->materialize_pages * kPageSize;
    out_stats->attached = 1;
    out_stats->materialize_spans = attachment->batch_reads;
    out_stats->materialize_batch_pages = attachment->batch_pages;
    out_stats->dense = snapshot.dense() ? 1 : 0;
    return {};
  });
}
