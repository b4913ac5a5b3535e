// The way from the wrappers into libmemx_runtime.so, which is loaded when it is first needed.
#pragma once

#include <initializer_list>

#include "lib/preload/libc.h"
#include "lib/run/services.h"

namespace memx::preload {

using run::kNotOurs;
using run::Services;

/// While one lives, the thread's calls are memx's own, and go straight on. It keeps errno, and
/// keeps the thread from being cancelled.
class InsideMemx {
 public:
  InsideMemx();
  InsideMemx(const InsideMemx&) = delete;
  ~InsideMemx();

  static bool now();

 private:
  const KeepErrno keep_errno_;
  int cancel_state_ = 0;
};

/// As after vfork(). What the library did there would be in the parent's memory, but with the
/// child's descriptors.
bool may_share_parents_memory();

/// Null until it has been loaded. Async-signal-safe.
const Services* loaded_services();
/// Null if that fails, which is said once. Inside an InsideMemx.
const Services* load_services();
/// Whether the program had loaded the library by itself. Inside an InsideMemx.
bool program_uses_memx();

/// One line on standard error, as the library writes its warnings.
void warn(std::initializer_list<const char*> parts);

/// Gives what the service does, or kNotOurs.
template <class Service, class... Arguments>
int ask(Service Services::* service, const Arguments&... arguments) {
  if (InsideMemx::now()) return kNotOurs;
  const InsideMemx inside;
  if (may_share_parents_memory()) {
    warn({"a capsule cannot stand in in a child of vfork(), _Fork() or clone() before its exec()"});
    return ENOTSUP;
  }
  const Services* services = load_services();
  return services != nullptr ? (services->*service)(arguments...) : kNotOurs;
}

}  // namespace memx::preload
