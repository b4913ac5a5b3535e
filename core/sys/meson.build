core_sources += files('file.cpp', 'memory.cpp', 'thread.cpp')
