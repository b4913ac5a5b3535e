suites += {
  'multiply': {
    'sources': files('multiplier_test.cpp', 'reference_test.cpp', '../codec/packed_pages.cpp'),
    'dependencies': [core_dep],
  },
}
