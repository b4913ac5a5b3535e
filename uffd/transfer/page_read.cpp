#include "uffd/transfer/page_read.h"

namespace memx {

PageRead::PageRead(Means means, PageSources sources, size_t buffer_size)
    : means_(means), sources_(std::move(sources)) {
  if (buffer_size > 0) status_ = take_buffer(buffer_size);
}

Status PageRead::take_buffer(size_t size) {
  buffer_ = {};
  MEMX_ASSIGN(buffer_, means_.buffers.take(size));
  return {};
}

Status PageRead::locate(MutableBytes slot) {
  MEMX_TRY(status_);
  MEMX_TRY(sources_.locate(means_.spill, slot));
  const size_t size = sources_.buffer_size();
  return size > buffer_.bytes().size() ? take_buffer(size) : Status();
}

void PageRead::start(const Order& order, const std::function<void()>& done) {
  sources_.look_in_commons();
  index_.emplace(means_.disk.engine(), [this, order, done] {
    // Starting a read is quick, and must not queue behind decoding.
    means_.workers.post(order.node, WorkerPool::Priority::kUrgent,
                        [this, order, done] { read(order, done); });
  });
  sources_.fetch_index(*index_);
  if (index_->is_complete()) read(order, done);
}

void PageRead::read(const Order& order, const std::function<void()>& done) {
  status_ = locate(order.slot);
  index_.reset();
  if (!status_.ok() || sources_.read_size() == 0) return done();
  const auto one_ended = [this, done] {
    if (--under_way_ > 0) return;
    index_.reset();
    done();
  };
  if (order.ahead) {
    // As part of this read, since that keeps the image open and makes a fork wait.
    ++under_way_;
    index_.emplace(means_.disk.engine(), one_ended);
    sources_.fetch_index_ahead(*index_);
    if (index_->is_complete()) --under_way_;
  }
  Disk::Read reads{sources_.reads(buffer_.bytes()), {}, order.ahead};
  if (order.measured) reads.plain_bytes = sources_.on_disk().bytes();
  means_.disk.read(std::move(reads), [this, one_ended](Status status) {
    status_ = std::move(status);
    one_ended();
  });
}

Status PageRead::read_and_check() {
  sources_.look_in_commons();
  status_ = locate({});
  if (status_.ok()) status_ = means_.disk.read_and_wait(sources_.reads(buffer_.bytes()));
  return check();
}

Status PageRead::check() {
  const MutexLock lock(mutex_);
  if (!std::exchange(checked_, true) && status_.ok())
    status_ = sources_.check_reads(buffer_.bytes());
  return status_;
}

Result<EncodedPage> PageRead::page(size_t page, PageOut scratch) const {
  if (sources_.on_disk().has(page)) MEMX_TRY(status_);
  return sources_.page(page, buffer_.bytes(), scratch);
}

}  // namespace memx
