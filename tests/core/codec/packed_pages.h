// Pages in the packed form, written straight from the rules of docs/codecs.md.
#pragma once

#include <random>

#include "tests/core/codec/pages.h"

namespace memx::test {

struct InventedPage {
  Stored stored;
  /// The whole page that it stands for.
  Data plain;
};

/// A valid page, with choices that no encoder would make: a table that repeats itself, any code
/// under an exception, and as many exceptions as there is room for.
InventedPage invent_packed_page(std::mt19937_64& random);

/// Changes a few bytes or the length. It aims at the end, where all that can be invalid lies.
Stored damage_packed_page(Stored page, std::mt19937_64& random);

struct BrokenPage {
  const char* fault;
  Stored stored;
};

/// Each breaks one rule, narrowly.
std::vector<BrokenPage> broken_packed_pages();

}  // namespace memx::test
