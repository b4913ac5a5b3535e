uffd_sources = files(
  'lessor.cpp',
  'page_lease.cpp',
  'pager.cpp',
  'pager_fork.cpp',
  'space.cpp',
  'wiring.cpp',
)

# Lowest first. A file includes only its own folder or a lower one.
subdir('backend')
subdir('policy')
subdir('table')
subdir('memory')
subdir('transfer')
subdir('reclaim')
subdir('serve')

uffd_dep = declare_dependency(
  link_with: static_library(
    'memx_uffd',
    uffd_sources,
    dependencies: capsule_dep,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: capsule_dep,
)
