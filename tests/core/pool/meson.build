suites += {
  'pool': {
    'sources': files('batch_test.cpp', 'pool_test.cpp'),
    'dependencies': [core_dep, declare_dependency(link_args: '-Wl,--wrap=pthread_mutex_lock')],
  },
}
