#include "gpu/decode/launcher.h"

#include "gpu/decode/job.h"
#include "gpu/decode/kernel_ptx.h"

namespace memx::gpu::decode {

Result<std::unique_ptr<Launcher>> Launcher::load(Device& device) {
  if (*kernel_ptx() == '\0') return fail(ENOTSUP, "memx was built without nvcc");
  const Context& context = device.context();
  MEMX_ASSIGN(const auto entered, context.enter());
  MEMX_ASSIGN(PinnedBuffer report, device.allocate_pinned(sizeof(uint32_t)));
  std::unique_ptr<Launcher> launcher(new Launcher(context, std::move(report)));

  cu::Module module = nullptr;
  Status status = driver().module_load_data(&module, kernel_ptx());
  if (status.ok()) {
    launcher->module_ = module;
    status = driver().module_get_function(&launcher->function_, module, kKernelName);
  }
  if (!status.ok()) return fail(ENOTSUP, "the decode kernel does not load: {}", status.message());
  return launcher;
}

Launcher::Launcher(const Context& context, PinnedBuffer report)
    : context_(context), report_(std::move(report)) {
  *refused() = 0;
}

Launcher::~Launcher() {
  if (module_ != nullptr) context_.clean_up(driver().module_unload, module_);
}

Status Launcher::launch(cu::Address batch, size_t batch_size, cu::Address out, size_t out_size,
                        cu::Stream stream) const {
  MEMX_CHECK(batch % kAlignment == 0 && out % kAlignment == 0);
  MEMX_CHECK(batch_size <= UINT32_MAX && out_size > 0 && out_size <= UINT32_MAX);
  Job job{.batch = reinterpret_cast<const uint8_t*>(batch),
          .out = reinterpret_cast<uint8_t*>(out),
          .refused = refused(),
          .batch_size = static_cast<uint32_t>(batch_size),
          .out_size = static_cast<uint32_t>(out_size)};
  void* arguments[] = {&job};
  const auto blocks = static_cast<unsigned>(divide_up(out_size, kPageSize));
  return context_.call(driver().launch_kernel, function_, blocks, 1U, 1U, kLanes, 1U, 1U, 0U,
                       stream, arguments, nullptr);
}

Status Launcher::check() const {
  const uint32_t report = *refused();
  if (report == 0) return {};
  return fail(EIO,
              "GPU {} stopped at page {} of a batch, which was valid when it was packed: memory or "
              "the bus is faulty, or something wrote over memx's buffers. Restart the process",
              context_.ordinal(), report - 1);
}

}  // namespace memx::gpu::decode
