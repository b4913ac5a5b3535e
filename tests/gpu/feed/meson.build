suites += {
  'gpu_feed': {
    'sources': files(
      'failure_test.cpp',
      'feed_test.cpp',
      'prefetch_test.cpp',
      'slices_test.cpp',
      'sources_test.cpp',
    ),
    'dependencies': [gpu_dep, fake_kernel_dep],
  },
  'gpu_feed_api': {
    'sources': files('api_test.cpp'),
    'dependencies': [memx_dep, capsule_dep, fake_kernel_dep],
  },
}
