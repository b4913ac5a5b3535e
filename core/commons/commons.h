// The memory that the processes of one user share for one model.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <set>

#include "core/codec/codec.h"
#include "core/commons/seat.h"
#include "core/mutex.h"

namespace memx {

/// A commons is a sparse memfd of *chunks*: runs of pages of one frame, in one form. Each chunk has
/// a lock in the kernel. It is written, and freed, only under the exclusive lock, and a process
/// *holds* it by the shared one. So what is held cannot change, and a process that dies holds
/// nothing. No process has a mapping through which it could write to the file. Thread-safe.
class Commons : public std::enable_shared_from_this<Commons> {
 public:
  enum class Form : uint8_t {
    /// A whole frame, to be mapped.
    kPlain,
    kPacked,
    kDense,
  };

  /// What a chunk has, as it is stored in the file.
  struct Label {
    static constexpr size_t kAlignment = 16;

    Bytes note() const { return std::span(note_bytes).first(note_size); }

    /// 0 unless all of it has been written.
    uint64_t page_count = 0;
    /// In the file; whole blocks.
    uint64_t offset = 0, size = 0;
    uint64_t note_size = 0;
    struct Page {
      /// From the chunk's start.
      uint32_t offset;
      uint16_t size;
      Codec codec;
    };
    std::array<Page, kPagesPerFrame> pages{};
    std::array<std::byte, 3000> note_bytes{};
  };

  /// Keeps a chunk as it is. Whoever ends the last hold of all frees the chunk.
  class Hold {
   public:
    Hold(const Hold&) = delete;
    ~Hold() { commons_->release(number_); }

    uint64_t offset() const { return offset_; }
    uint64_t size() const { return size_; }
    /// For reading and mapping.
    const sys::MemoryFile& file() const { return commons_->view_; }

   private:
    friend class Commons;
    Hold(std::shared_ptr<Commons> commons, uint64_t number)
        : commons_(std::move(commons)), number_(number) {}

    const std::shared_ptr<Commons> commons_;
    const uint64_t number_;
    uint64_t offset_ = 0, size_ = 0;
  };

  struct Chunk {
    /// A copy in `scratch`, by the page's position in the chunk.
    Result<EncodedPage> read(size_t page, PageOut scratch) const;

    std::unique_ptr<const Hold> hold;
    Label label;
  };

  /// What a process with the same `key` and `frame_count` has offered can be found here.
  static Result<std::shared_ptr<Commons>> join(uint64_t key, uint64_t frame_count);
  ~Commons();

  /// The chunk that begins at that page, or null.
  std::unique_ptr<Chunk> find(Form form, uint64_t first_page);
  /// The same, but if there is none it is made of these pages, and of a `note` for its finders.
  /// Null if that fails, or if another process is writing it and does not finish soon.
  std::unique_ptr<Chunk> offer(Form form, uint64_t first_page, std::span<const EncodedPage> pages,
                               Bytes note, const sys::MemoryFile::Place& place);

  /// Frees what only dead processes held.
  void tidy();
  /// Memory that has been taken for this process's next offer.
  uint64_t tail() const;
  void free_tail();

  struct Usage {
    /// By this process, if others have joined.
    uint64_t shared = 0;
    /// The part of that which is to be counted as theirs, so that all counts add up to one copy.
    uint64_t saved = 0;
  };
  Usage usage();
  bool has_company() const { return commons::Seat::has_company(member_.file); }
  const sys::MemoryFile& view() const { return view_; }

  /// A child holds all that its parent does. If this returns false it cannot, and every hold must
  /// end before the fork. Nothing else may run meanwhile.
  bool before_fork();
  void after_fork_in_parent();
  void after_fork_in_child();

 private:
  struct Member {
    /// Has the locks.
    sys::MemoryFile file;
    commons::Seat seat;
  };
  /// This process's use of one chunk, since the kernel's locks do not nest.
  struct Use {
    /// 0 while it has the exclusive lock.
    size_t holds = 0;
    uint64_t size = 0;
  };

  Commons(Member member, sys::MemoryFile view, uint64_t frame_count);
  static Result<Member> seat_with(sys::MemoryFile file);
  Result<Member> make_heir() MEMX_REQUIRES(mutex_);
  Status anchor_locks();
  bool is_usable() const { return !is_outsider_ && ::geteuid() == owner_; }

  uint64_t number_of(Form form, uint64_t first_page) const;
  Status read_label(uint64_t number, Label& label, size_t size = sizeof(Label)) const;
  Status write_label(uint64_t number, const Label& label, size_t size = sizeof(Label)) const;
  bool hold(uint64_t number);
  void release(uint64_t number);
  /// For a chunk that has just been held. Null, and it is released, unless it is complete.
  std::unique_ptr<Chunk> open(uint64_t number);

  /// Takes the exclusive lock, which the next three need.
  bool claim(uint64_t number);
  Status fill(uint64_t number, Form form, std::span<const EncodedPage> pages, Bytes note,
              const sys::MemoryFile::Place& place);
  Status clear(uint64_t number);
  /// With `keep`, returns whether the chunk is now held.
  bool end_claim(uint64_t number, bool keep);
  void discard_if_unused(uint64_t number);

  /// Its seat needs `seat_mutex_`, which is taken before `mutex_`.
  Member member_;
  /// Mappings keep their description open, and a child's would keep its parent's locks.
  const sys::MemoryFile view_;
  const uint64_t frame_count_;
  const uid_t owner_ = ::geteuid();
  sys::Mapping anchor_;
  std::optional<Member> heir_;
  /// A child that could not join. The locks and the seat are its parent's.
  bool is_outsider_ = false;

  mutable Mutex seat_mutex_;
  mutable Mutex mutex_;
  std::map<uint64_t, Use> uses_ MEMX_GUARDED_BY(mutex_);
  /// Chunks whose writer did not finish in time, and is not waited for again.
  std::set<uint64_t> stuck_ MEMX_GUARDED_BY(mutex_);
  std::atomic<uint64_t> held_ = 0;
};

}  // namespace memx
