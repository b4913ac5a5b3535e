// A model's commons, as one region uses it.
#pragma once

#include "capsule/provenance.h"
#include "core/commons/chunk_views.h"
#include "core/host/numa.h"

namespace memx {

/// Gives only chunks that are of the version of the model that this process has. Thread-safe.
class SharedModel {
 public:
  using Form = Commons::Form;
  using Chunk = std::unique_ptr<Commons::Chunk>;

  SharedModel(Provenance provenance, std::shared_ptr<Commons> commons, const Numa& numa,
              std::atomic<int64_t>& runs_left)
      : provenance_(std::move(provenance)),
        commons_(std::move(commons)),
        numa_(numa),
        views_(runs_left) {}

  // Each gives null if there is none. The pages are of one frame.

  /// The chunk of exactly those pages.
  Chunk find(Form form, PageRange pages) const;
  /// The same, made of `contents` if there is none. They are as the model's file has them.
  Chunk offer(Form form, uint64_t first_page, std::span<const EncodedPage> contents,
              Node node) const;
  /// A chunk in any form that has all of the pages, and where it begins.
  std::pair<Chunk, uint64_t> find_around(PageRange pages) const;

  /// Whether others had the model open at the latest tidy(). Makes no system call.
  bool has_company() const { return has_company_; }
  void tidy() {
    commons_->tidy();
    has_company_ = commons_->has_company();
  }

  Commons& commons() const { return *commons_; }
  commons::ChunkViews& views() { return views_; }

 private:
  Chunk checked(Chunk chunk, uint64_t page_count) const;

  const Provenance provenance_;
  const std::shared_ptr<Commons> commons_;
  const Numa& numa_;
  commons::ChunkViews views_;
  std::atomic<bool> has_company_ = commons_->has_company();
};

}  // namespace memx
