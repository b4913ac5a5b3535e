// Preloaded into llama.cpp by bench/python/llama_run.py. It logs the time and the bytes read around
// each graph, which is a token. Before each it can drop parts of the model from the page cache.
//
//   METER_LOG    gets a line for each graph: when it was asked for, began and ended; bytes read
//   METER_MODEL  the mapped file
//   METER_DROP   optional: a file of offsets and sizes
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

namespace {

double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string bytes_read() {
  std::ifstream counters("/proc/self/io");
  for (std::string name, value; counters >> name >> value;) {
    if (name == "read_bytes:") return value;
  }
  throw std::runtime_error("/proc/self/io has no read_bytes");
}

// Mapped pages stay in the cache, so they are unmapped first.
void drop(const char* model, const char* list) {
  std::ifstream maps("/proc/self/maps");
  std::string line;
  while (std::getline(maps, line) && !line.ends_with(model)) continue;
  if (!maps) throw std::runtime_error("the model is not mapped");
  const uintptr_t begin = std::stoull(line, nullptr, 16);
  const uintptr_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
  const uint64_t first = std::stoull(line.substr(line.find(' ') + sizeof " r--s"), nullptr, 16);

  const int fd = ::open(model, O_RDONLY);
  std::ifstream ranges(list);
  for (uint64_t offset = 0, size = 0; ranges >> offset >> size;) {
    const uintptr_t from = begin + std::max(offset, first) - first;
    const uintptr_t to = std::min(begin + offset + size - first, end);
    if (::madvise(reinterpret_cast<void*>(from), to - from, MADV_DONTNEED) != 0 ||
        ::posix_fadvise(fd, static_cast<off_t>(offset), static_cast<off_t>(size),
                        POSIX_FADV_DONTNEED) != 0) {
      throw std::runtime_error("cannot drop a part of the model");
    }
  }
  ::close(fd);
}

}  // namespace

// On the CPU it returns when the graph is done.
extern "C" int ggml_backend_sched_graph_compute_async(void* scheduler, void* graph) {
  static const auto compute = reinterpret_cast<int (*)(void*, void*)>(::dlsym(RTLD_NEXT, __func__));
  static std::ofstream log(std::getenv("METER_LOG"));
  const double asked = seconds();
  if (const char* list = std::getenv("METER_DROP")) drop(std::getenv("METER_MODEL"), list);
  const double began = seconds();
  const int result = compute(scheduler, graph);
  log << std::fixed << asked << ' ' << began << ' ' << seconds() << ' ' << bytes_read() << '\n';
  log.flush();
  return result;
}
