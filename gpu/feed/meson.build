gpu_sources += files(
  'feed.cpp',
  'feed_leases.cpp',
  'packer.cpp',
  'pinned_pool.cpp',
  'placement.cpp',
  'temporaries.cpp',
  'uploader.cpp',
)
