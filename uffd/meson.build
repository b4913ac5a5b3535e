uffd_sources = files()
subdir('spill')

uffd_dep = declare_dependency(
  link_with: static_library(
    'memx_uffd',
    uffd_sources,
    dependencies: capsule_dep,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: capsule_dep,
)
