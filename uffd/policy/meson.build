uffd_sources += files(
  'access_order.cpp',
  'keep_policy.cpp',
  'prediction.cpp',
  'route.cpp',
  'shares.cpp',
  'victim_order.cpp',
  'visit.cpp',
)
