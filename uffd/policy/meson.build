uffd_sources += files(
  'access_order.cpp',
  'decoders.cpp',
  'eviction_bars.cpp',
  'keep_policy.cpp',
  'prediction.cpp',
  'route.cpp',
  'shares.cpp',
  'victim_order.cpp',
  'visit.cpp',
)
