#include "capsule/verify.h"

#include "tools/memx-capsule/commands.h"

namespace memx::tool {

Status verify(const Options& options, Console& console) {
  console.record({{"capsule", options.path}});
  MEMX_ASSIGN(const auto capsule, Capsule::open(options.path));
  MEMX_TRY(verify_capsule(*capsule, {.progress = console.progress()}));
  console.say("{}: ok", options.path);
  return {};
}

}  // namespace memx::tool
