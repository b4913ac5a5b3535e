uffd_sources += files()
