#include "core/io/io_engine.h"

#include <future>

#include "core/host/cores.h"
#include "core/io/pread_engine.h"
#include "core/io/uring_engine.h"
#include "core/log.h"

namespace memx {

Result<std::unique_ptr<IoEngine>> IoEngine::create(Kind kind) {
  if (kind == Kind::kPread) return create_pread_engine(usable_cores());
  Result<std::unique_ptr<IoEngine>> uring = create_uring_engine();
  if (uring.ok()) return uring;
  const Status refusal = uring.status().in("io_uring is not available");
  if (kind == Kind::kUring) {
    return fail(refusal.code(),
                "{}; allow it in the seccomp profile and in kernel.io_uring_disabled, or set "
                "MEMX_IO=auto",
                refusal.message());
  }
  log(LogLevel::kInfo, fmt::format("{}; using pread", refusal.message()));
  return create_pread_engine(usable_cores());
}

Status IoEngine::run(Direction direction, std::vector<Transfer> transfers) {
  if (transfers.empty()) return {};
  // Shared, because this thread may return while set_value() is still running.
  const auto outcome = std::make_shared<std::promise<Status>>();
  std::future<Status> ended = outcome->get_future();
  submit(direction, std::move(transfers),
         [outcome](Status status) { outcome->set_value(std::move(status)); });
  return ended.get();
}

}  // namespace memx
