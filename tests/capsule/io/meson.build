suites += {
  'io': {
    'sources': files('io_engine_test.cpp', 'page_batch_test.cpp'),
    'dependencies': [capsule_dep],
  },
}
