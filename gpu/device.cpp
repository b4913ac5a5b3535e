#include "gpu/snapshot.h"

namespace memx::gpu {

// No Device can be opened yet.
std::vector<DeviceSnapshot> snapshot() { return {}; }

}  // namespace memx::gpu
