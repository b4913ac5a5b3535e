#include "memx.h"

const char* memx_version() { return MEMX_VERSION; }
