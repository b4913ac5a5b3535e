// What streams are given to do: copies, fills and kernels.
#include "tests/gpu/fake/state.h"

namespace fake_cuda {
namespace {

/// A real driver would take pageable memory too. memx must never give it any: that may be managed.
Range pinned(const void* data, size_t size) {
  const Range range{reinterpret_cast<cu::Address>(data), size};
  const auto block = block_at(range.start);
  require(block != state().blocks.end() && block->second.kind == Block::kPinned &&
              usable(range, current_device(), state().clock),
          "{} bytes at {} are not pinned memory", size, data);
  return range;
}

Range on_device(cu::Address address, size_t size) {
  const Range range{address, size};
  require(size > 0 && usable(range, current_device(), state().clock) &&
              block_at(address)->second.kind != Block::kPinned,
          "{} bytes at {:#x} are not memory that this device can use", size, address);
  return range;
}

void queue_copy(Range to, Range from, cu::Stream stream, bool upload = false) {
  require(!to.overlaps(from), "the ranges overlap");
  enqueue(queue_of(stream), {"a copy", {to, from}, [=](const Access& access) {
                               std::memcpy(access(to.start, to.size).data(),
                                           access(from.start, from.size).data(), to.size);
                               if (upload) state().uploaded += to.size;
                             }});
}

}  // namespace

void register_kernel(const std::string& name, std::vector<size_t> parameter_sizes,
                     std::function<void(const Launch&)> body) {
  const std::lock_guard lock(state().mutex);
  state().kernels[name] = {std::move(parameter_sizes), std::move(body)};
}

}  // namespace fake_cuda

using namespace fake_cuda;

cu::Code cuMemcpyHtoDAsync_v2(cu::Address to, const void* from, size_t size, cu::Stream stream) {
  return call(__func__, kNeedsContext,
              [&] { queue_copy(on_device(to, size), pinned(from, size), stream, true); });
}

cu::Code cuMemcpyDtoHAsync_v2(void* to, cu::Address from, size_t size, cu::Stream stream) {
  return call(__func__, kNeedsContext,
              [&] { queue_copy(pinned(to, size), on_device(from, size), stream); });
}

cu::Code cuMemcpyDtoDAsync_v2(cu::Address to, cu::Address from, size_t size, cu::Stream stream) {
  return call(__func__, kNeedsContext,
              [&] { queue_copy(on_device(to, size), on_device(from, size), stream); });
}

cu::Code cuMemsetD8Async(cu::Address to, unsigned char value, size_t size, cu::Stream stream) {
  return call(__func__, kNeedsContext, [&] {
    enqueue(queue_of(stream), {"a fill", {on_device(to, size)}, [=](const Access& access) {
                                 std::memset(access(to, size).data(), value, size);
                               }});
  });
}

cu::Code cuModuleLoadData(cu::Module* module, const void* image) {
  return call(__func__, kUnsafe, [&] {
    require(image != nullptr, "there is no image");
    *module = new_handle<cu::Module>();
    state().modules[*module] = current_device();
  });
}

cu::Code cuModuleUnload(cu::Module module) {
  return call(__func__, kUnsafe | kGivesUp,
              [&] { require(state().modules.erase(module) == 1, "not a loaded module"); });
}

cu::Code cuModuleGetFunction(cu::Function* function, cu::Module module, const char* name) {
  return call(__func__, kNeedsContext, [&] {
    require(state().modules.contains(module), "not a loaded module");
    if (!state().kernels.contains(name)) throw Refusal{kNotFound};
    *function = new_handle<cu::Function>();
    state().functions[*function] = {module, name};
  });
}

cu::Code cuLaunchKernel(cu::Function handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        cu::Stream stream, void** parameters, void** extra) {
  return call(__func__, kNeedsContext, [&] {
    State& s = state();
    require(s.functions.contains(handle), "not a function");
    const Function function = s.functions[handle];
    require(s.modules.contains(function.module) && s.modules[function.module] == current_device(),
            "the function's module is not loaded in this context");
    const uint64_t threads = uint64_t{block_x} * block_y * block_z;
    require(grid_x > 0 && grid_x <= INT32_MAX && grid_y > 0 && grid_y <= 65535 && grid_z > 0 &&
                grid_z <= 65535 && threads > 0 && threads <= 1024 && block_z <= 64,
            "bad dimensions");
    require(shared_bytes <= 48 * 1024 && extra == nullptr, "too much shared memory, or `extra`");
    const Kernel kernel = s.kernels.at(function.name);
    Launch launch{{grid_x, grid_y, grid_z},
                  {block_x, block_y, block_z},
                  shared_bytes,
                  queue_of(stream)->priority,
                  {},
                  {}};
    for (size_t i = 0; i < kernel.parameter_sizes.size(); ++i) {
      const auto* const value = static_cast<const std::byte*>(parameters[i]);
      launch.parameters.emplace_back(value, value + kernel.parameter_sizes[i]);
    }
    enqueue(queue_of(stream), {function.name, {}, [=](const Access& access) mutable {
                                 require(state().modules.contains(function.module),
                                         "the module of {} was unloaded before it ran",
                                         function.name);
                                 launch.access = access;
                                 kernel.body(launch);
                               }});
  });
}
