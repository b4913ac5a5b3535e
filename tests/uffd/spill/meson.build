suites += {
  'spill': {
    'sources': files('churn_test.cpp', 'spill_test.cpp'),
    'dependencies': [
      uffd_dep,
      declare_dependency(link_args: ['-Wl,--wrap=open64', '-Wl,--wrap=fcntl64']),
    ],
  },
}
