subdir('fake')
subdir('decode')
subdir('feed')
subdir('torch')

suites += {
  'gpu': {
    'sources': files(
      'failure_test.cpp',
      'fake_test.cpp',
      'host_memory_test.cpp',
      'random_test.cpp',
      'transfers_test.cpp',
      'vbar_test.cpp',
    ),
    'dependencies': [gpu_dep, fake_cuda_dep, declare_dependency(link_args: '-Wl,--wrap=_Znwm')],
  },
  'gpu_api': {
    'sources': files('api_test.cpp'),
    'dependencies': [memx_dep, capsule_dep, fake_cuda_dep],
  },
}
