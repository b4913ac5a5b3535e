core_sources += files(
  'io_engine.cpp',
  'page_batch.cpp',
  'pread_engine.cpp',
  'request.cpp',
  'uring_engine.cpp',
)
