capsule_sources += files()
