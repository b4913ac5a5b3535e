uffd_sources += files(
  'fault_backend.cpp',
  'mailbox.cpp',
  'map_count.cpp',
  'served_ranges.cpp',
  'signal_backend.cpp',
  'userfault_backend.cpp',
)
