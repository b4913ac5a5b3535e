uffd_sources += files(
  'frame.cpp',
  'frame_table.cpp',
  'readers.cpp',
  'region.cpp',
  'sleepers.cpp',
)
