uffd_sources += files(
  'access_order.cpp',
  'keep_policy.cpp',
  'shares.cpp',
  'victim_order.cpp',
)
