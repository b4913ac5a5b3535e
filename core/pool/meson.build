core_sources += files(
  'accounting.cpp',
  'batch.cpp',
  'compaction.cpp',
  'duplicate_index.cpp',
  'pool.cpp',
  'spilling.cpp',
)
