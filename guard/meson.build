guard_dep = declare_dependency(
  link_with: static_library(
    'memx_guard',
    files(
      'bounce.cpp',
      'descriptors.cpp',
      'files.cpp',
      'guard.cpp',
      'hook.cpp',
      'memory.cpp',
      'signals.cpp',
      'sockets.cpp',
      'transfer.cpp',
    ),
    dependencies: uffd_dep,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: uffd_dep,
)
