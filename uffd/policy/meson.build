uffd_sources += files(
  'access_order.cpp',
  'call_order.cpp',
  'decoders.cpp',
  'eviction_bars.cpp',
  'favourites.cpp',
  'keep_policy.cpp',
  'prediction.cpp',
  'product_shares.cpp',
  'route.cpp',
  'shares.cpp',
  'victim_order.cpp',
  'visit.cpp',
)
