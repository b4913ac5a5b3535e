core_sources += files('codec.cpp')
