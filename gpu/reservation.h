// The driver's side of a VBAR: addresses, the memory mapped at them, and the work that uses it.
#pragma once

#include <optional>
#include <vector>

#include "core/units.h"
#include "gpu/stream.h"

namespace memx::gpu {

/// Device memory without an address. Moves. It is freed once it is destroyed and not mapped.
class PhysicalPage {
 public:
  /// What sizes and addresses of mappings are multiples of. ENOTSUP: the device cannot map memory.
  static Result<uint64_t> granularity(const Context& context);
  static Result<PhysicalPage> create(const Context& context, uint64_t size);

  PhysicalPage(PhysicalPage&& other) noexcept
      : context_(std::exchange(other.context_, nullptr)), handle_(other.handle_) {}
  ~PhysicalPage();

  cu::Handle handle() const { return handle_; }

 private:
  PhysicalPage(const Context& context, cu::Handle handle) : context_(&context), handle_(handle) {}

  const Context* context_;
  cu::Handle handle_;
};

/// A call that fails leaves the mappings as they were. Not thread-safe, except for base().
class Reservation {
 public:
  static Result<std::unique_ptr<Reservation>> create(const Context& context, uint64_t page_count,
                                                     uint64_t page_size, uint64_t granularity);
  Reservation(const Reservation&) = delete;
  /// Waits for the work that it has been told of.
  ~Reservation();

  cu::Address base() const { return base_; }
  /// Of a mapped page; new with each mapping.
  uint64_t serial(uint64_t page) const { return pages_[page].serial; }

  Status map(uint64_t page, PhysicalPage memory);
  /// First waits for the page's work, which the driver would not.
  Result<PhysicalPage> unmap(uint64_t page);

  /// What `stream` holds now may use the range.
  Status used_by(PageRange range, cu::Stream stream);
  /// What any stream holds now may.
  void used_by_any_stream(PageRange range);

 private:
  struct Page {
    std::optional<PhysicalPage> memory;
    uint64_t serial = 0;
    bool used_by_any_stream = false;
  };
  struct Use {
    PageRange range;
    Event end;
  };

  Reservation(const Context& context, uint64_t page_size)
      : context_(context), page_size_(page_size) {}
  cu::Address address_of(uint64_t page) const { return base_ + page * page_size_; }
  Status wait_for(uint64_t page);
  /// Forgets the uses for which `is_over`, which returns a Result<bool>, holds.
  template <class Test>
  Status retire(Test is_over);

  static constexpr size_t kFewestToRetire = 32;

  const Context& context_;
  const uint64_t page_size_;
  cu::Address base_ = 0;
  uint64_t size_ = 0;
  std::vector<Page> pages_;
  /// A later use does not replace one with the same stream handle: handles are reused, and one of
  /// them means a different stream on each thread.
  std::vector<Use> uses_;
  /// Twice what the last look left, so that a use costs two queries at most, on average.
  size_t retire_at_ = kFewestToRetire;
  std::vector<Event> idle_events_;
};

}  // namespace memx::gpu
