capsule_reader = executable('capsule_reader', 'capsule_reader.c', dependencies: memx_dep)

suites += {
  'runtime': {
    'sources': files(
      'compression_test.cpp',
      'files_test.cpp',
      'flags_test.cpp',
      'layout.c',
      'lifecycle_test.cpp',
      'malloc_test.cpp',
      'materialize_test.cpp',
      'random_test.cpp',
      'working_set_test.cpp',
    ),
    'dependencies': [memx_dep, capsule_dep],
    'depends': [capsule_reader],
    'env': {'MEMX_TEST_READER': capsule_reader.full_path()},
  },
}

test(
  'outside_client',
  find_program('python3'),
  args: [files('outside_client_test.py'), memx_lib, files('../../../lib/include/memx_runtime.h')],
  env: {'MEMX_TEST_SANITIZERS': get_option('b_sanitize')},
  timeout: 120,
)
