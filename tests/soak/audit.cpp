#include "tests/soak/audit.h"

#include "core/fork_lock.h"
#include "lib/process.h"

void memx_audit() {
  using namespace memx;
  const NoFork no_fork;
  const Result<Pager*> pager = running_pager();
  MEMX_CHECK(pager.ok() && *pager != nullptr);
  (*pager)->audit();
}
