suites += {
  'allocator': {
    'sources': files('allocator_test.cpp', 'buffer_test.cpp', 'memory_resource_test.cpp'),
    'dependencies': [memx_dep],
  },
}
