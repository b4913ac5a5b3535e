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
subdir('xxh3')

core_needs = [
  outside['fmt'],
  outside['liblz4'],
  outside['liburing'],
  outside['libxxhash'].partial_dependency(compile_args: true),
  outside['libzstd'],
  dependency('threads'),
]
core_dep = declare_dependency(
  link_with: static_library(
    'memx_core',
    core_sources,
    include_directories: root_include,
    dependencies: core_needs,
    gnu_symbol_visibility: 'hidden',
  ),
  include_directories: root_include,
  dependencies: core_needs,
)
