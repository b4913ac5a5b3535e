// Parsed once for all the sources that the fuzz targets are built from.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/status.h"
#include "core/units.h"
