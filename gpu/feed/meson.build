gpu_sources += files(
  'errand.cpp',
  'feed.cpp',
  'feed_leases.cpp',
  'feed_prefetch.cpp',
  'packer.cpp',
  'pinned_pool.cpp',
  'placement.cpp',
  'temporaries.cpp',
  'uploader.cpp',
)
