core_sources = files(
  'checksum.cpp',
  'clock.cpp',
  'fork_lock.cpp',
  'log.cpp',
  'must_finish.cpp',
  'status.cpp',
  'text.cpp',
  'units.cpp',
)
subdir('sys')
subdir('codec')
subdir('commons')
subdir('host')
subdir('io')
subdir('multiply')
subdir('pool')
subdir('ram')
subdir('watch')

core_needs = [
  dependency('fmt'),
  dependency('liblz4'),
  dependency('liburing'),
  dependency('libxxhash'),
  dependency('libzstd'),
  dependency('numa'),
  dependency('threads'),
]
xxhash_dispatches = cxx.has_function(
  'XXH3_64bits_dispatch',
  prefix: '#include <xxh_x86dispatch.h>',
  dependencies: core_needs,
)
core_dep = declare_dependency(
  link_with: static_library(
    'memx_core',
    core_sources,
    cpp_args: xxhash_dispatches ? ['-DMEMX_XXHASH_DISPATCH'] : [],
    include_directories: root_include,
    dependencies: core_needs,
    gnu_symbol_visibility: 'hidden',
  ),
  include_directories: root_include,
  dependencies: core_needs,
)
