// Debian has no static fmt, so its code is compiled here, once, from its headers. Defining this
// macro everywhere would compile it again in every file.
#define FMT_HEADER_ONLY
#include <fmt/format.h>
