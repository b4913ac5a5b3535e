suites += {
  'host': {
    'sources': files(
      'cores_test.cpp',
      'memory_facts_test.cpp',
      'numa_test.cpp',
      'pressure_test.cpp',
      'settings_test.cpp',
    ),
    'dependencies': [core_dep],
  },
}
