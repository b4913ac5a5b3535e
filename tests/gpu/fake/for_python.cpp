// The part of fake_cuda.h that Python tests reach through ctypes.
#include "tests/gpu/fake/fake_cuda.h"

using namespace fake_cuda;

#pragma GCC visibility push(default)
extern "C" {

void fake_cuda_reset(int device_count, uint64_t memory_bytes, uint64_t granularity) {
  reset({.device_count = device_count, .memory_bytes = memory_bytes, .granularity = granularity});
}

/// One on each line, valid until the thread's next call.
const char* fake_cuda_take_violations() {
  thread_local std::string text;
  text.clear();
  for (const std::string& violation : take_violations()) text += violation + "\n";
  return text.c_str();
}

void fake_cuda_set_foreign_bytes(int device, uint64_t bytes) { set_foreign_bytes(device, bytes); }
uint64_t fake_cuda_used_bytes(int device) { return used_bytes(device); }
uint64_t fake_cuda_call_count(const char* symbol) { return call_count(symbol); }
void fake_cuda_fail_always(const char* symbol, int code) { fail_always(symbol, code); }
size_t fake_cuda_pending_work() { return pending_work(); }
void fake_cuda_begin_capture(cu::Stream stream) { begin_capture(stream); }
Graph fake_cuda_end_capture(cu::Stream stream) { return end_capture(stream); }
void fake_cuda_replay(Graph graph, cu::Stream stream) { replay(graph, stream); }
}
#pragma GCC visibility pop
