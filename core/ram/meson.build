core_sources += files('block_cache.cpp', 'limits.cpp')
