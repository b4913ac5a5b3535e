uffd_sources += files('directories.cpp', 'loans.cpp', 'spill.cpp', 'spill_file.cpp')
