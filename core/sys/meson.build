core_sources += files(
  'doorbell.cpp',
  'file.cpp',
  'memory.cpp',
  'peak_memory.cpp',
  'pending_file.cpp',
  'placement.cpp',
  'poller.cpp',
  'pressure_file.cpp',
  'thread.cpp',
  'unnamed_file.cpp',
  'userfault.cpp',
)
