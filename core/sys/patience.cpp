#include "core/sys/patience.h"

#include <unistd.h>

#include <cerrno>

namespace memx::sys {

bool Patience::wait() {
  constexpr unsigned kMostPauses = 200;
  constexpr unsigned kStepMicroseconds = 500;
  if (pauses_ == kMostPauses) return false;
  ::usleep(pauses_++ * kStepMicroseconds);
  return true;
}

bool Patience::wait_out(int error) {
  return (error == ENOMEM || error == EAGAIN || error == EINTR) && wait();
}

}  // namespace memx::sys
