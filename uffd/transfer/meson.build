uffd_sources += files(
  'decoder_pace.cpp',
  'disk.cpp',
  'eviction.cpp',
  'frame_moves.cpp',
  'load.cpp',
  'page_sources.cpp',
  'stamper.cpp',
  'thread_nodes.cpp',
  'workbench.cpp',
  'worker_pool.cpp',
)
