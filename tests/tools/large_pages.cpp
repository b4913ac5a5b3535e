// Preloaded, this makes a program believe that the kernel's pages are 64 KiB.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

namespace {

constexpr long kLargePage = 65536;

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" long sysconf(int name) noexcept {
  return name == _SC_PAGESIZE ? kLargePage : real<decltype(sysconf)>("sysconf")(name);
}

extern "C" void* mmap64(void* addr, size_t len, int prot, int flags, int fd,
                        off64_t offset) noexcept {
  auto* const map = real<decltype(mmap64)>("mmap64");
  if (addr != nullptr) return map(addr, len, prot, flags, fd, offset);
  void* const room = map(nullptr, len + kLargePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return room;
  char* const aligned =
      static_cast<char*>(room) + (-reinterpret_cast<long>(room) & (kLargePage - 1));
  return map(aligned, len, prot, flags | MAP_FIXED, fd, offset);
}
