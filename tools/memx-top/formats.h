// A sample for other programs to read. Nothing here has side effects.
#pragma once

#include "tools/memx-top/sample.h"

namespace memx::top {

/// One object, in ASCII. Invalid UTF-8 in a name becomes U+FFFD.
std::string to_json(const Sample& sample);

/// The text exposition format. It has no rates, so one sample is enough.
std::string to_prometheus(const Sample& sample);

}  // namespace memx::top
