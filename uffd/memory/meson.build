uffd_sources += files(
  'accounts.cpp',
  'chosen_pages.cpp',
  'frame_slots.cpp',
  'governor.cpp',
  'read_buffers.cpp',
  'residency.cpp',
  'shared_model.cpp',
)
subdir('spill')
