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

extern "C" void* mmap64(void* address, size_t size, int protection, int flags, int fd,
                        off64_t offset) noexcept {
  auto* const map = real<decltype(mmap64)>("mmap64");
  if (address != nullptr) return map(address, size, protection, flags, fd, offset);
  void* const room = map(nullptr, size + kLargePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return room;
  char* const aligned =
      static_cast<char*>(room) + (-reinterpret_cast<long>(room) & (kLargePage - 1));
  return map(aligned, size, protection, flags | MAP_FIXED, fd, offset);
}
