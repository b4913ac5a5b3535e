uffd_sources += files(
  'fault_backend.cpp',
  'mailbox.cpp',
  'map_count.cpp',
  'signal_backend.cpp',
  'userfault_backend.cpp',
)
