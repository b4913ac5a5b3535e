uffd_sources += files('spill.cpp')
