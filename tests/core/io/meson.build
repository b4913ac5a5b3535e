suites += {
  'io': {
    'sources': files('io_engine_test.cpp', 'page_batch_test.cpp'),
    'dependencies': [core_dep],
  },
}
