uffd_sources += files(
  'access_order.cpp',
  'decoders.cpp',
  'eviction_bars.cpp',
  'keep_policy.cpp',
  'shares.cpp',
  'victim_order.cpp',
)
