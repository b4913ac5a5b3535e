# These need the machine that scripts/guest.sh sets up, so they are not among the host's tests.
executable('make_models', 'make_models.cpp', dependencies: [capsule_dep, support_dep])
executable(
  'guest_test',
  files(
    'few_mappings_test.cpp',
    'full_disk_test.cpp',
    'memory_limit_test.cpp',
    'old_kernel_test.cpp',
    'server_test.cpp',
    'strict_overcommit_test.cpp',
    'two_nodes_test.cpp',
  ),
  dependencies: gtest_needs + [memx_dep, capsule_dep],
  override_options: ['optimization=1'],
)
