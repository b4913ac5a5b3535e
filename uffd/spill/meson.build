uffd_sources += files('loans.cpp', 'spill.cpp')
