// Owning buffers from host, managed or GPU memory, for C++20. Link with `pkg-config --libs memx`.
//
//   memx::Allocator allocator = memx::Allocator::managed();
//   memx::Buffer<float> values = allocator.allocate<float>(1 << 28);
//   values.fill(1.0F);
//   auto [keys, rest] = std::move(values).split(1 << 27);
//
// Include only this header. The parts below explain their own classes, and memx::detail is private.
#pragma once

#include "memx/allocator/allocator.hpp"        // Allocator, BlockRequest
#include "memx/allocator/backend.hpp"          // Backend, AllocationError
#include "memx/allocator/buffer.hpp"           // Buffer
#include "memx/allocator/gpu_backends.hpp"     // PinnedBackend, DeviceBackend
#include "memx/allocator/host_backends.hpp"    // HostBackend, ManagedBackend
#include "memx/allocator/memory_resource.hpp"  // MemoryResource
#include "memx/allocator/options.hpp"          // Strategy, AllocatorOptions, MemoryInfo
