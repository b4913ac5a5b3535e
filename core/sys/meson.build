core_sources += files(
  'file.cpp',
  'memory.cpp',
  'pending_file.cpp',
  'thread.cpp',
  'unnamed_file.cpp',
)
core_sources += files('doorbell.cpp')
