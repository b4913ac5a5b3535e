suites += {
  'faults': {
    'sources': files(
      'bus_error_test.cpp',
      'calls.cpp',
      'files_test.cpp',
      'injector.cpp',
      'memory_test.cpp',
      'steps.cpp',
      'sweep.cpp',
    ),
    'dependencies': [
      memx_dep,
      capsule_dep,
      # The program's own mmap, malloc and so on take the place of the C library's everywhere.
      declare_dependency(link_args: ['-rdynamic', '-ldl']),
    ],
  },
}
