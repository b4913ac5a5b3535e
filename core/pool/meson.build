core_sources += files(
  'accounting.cpp',
  'compaction.cpp',
  'duplicate_index.cpp',
  'pool.cpp',
  'spilling.cpp',
)
