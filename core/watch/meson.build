core_sources += files('block.cpp')
