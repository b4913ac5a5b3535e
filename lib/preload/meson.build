preload_sources = files(
  'copies.cpp',
  'facts.cpp',
  'folders.cpp',
  'libc.cpp',
  'mapping.cpp',
  'models.cpp',
  'opening.cpp',
  'places.cpp',
  'reading.cpp',
  'runtime.cpp',
)
