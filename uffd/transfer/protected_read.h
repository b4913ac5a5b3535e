// The program's stores to a page are ordered against the pager's reads by write protection, which
// ThreadSanitizer cannot see. A suppression would not do: it needs a stack, and those get lost.
#pragma once

#ifdef __SANITIZE_THREAD__
extern "C" void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" void AnnotateIgnoreReadsEnd(const char* file, int line);
#endif

namespace memx {

/// Gives the result of `read`, which reads a write-protected page and touches nothing else shared.
template <class Read>
auto protected_read(Read read) {
#ifdef __SANITIZE_THREAD__
  struct Ignored {
    Ignored() { AnnotateIgnoreReadsBegin(__FILE__, __LINE__); }
    ~Ignored() { AnnotateIgnoreReadsEnd(__FILE__, __LINE__); }
  } ignored;
#endif
  return read();
}

}  // namespace memx
