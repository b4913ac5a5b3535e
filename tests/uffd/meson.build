subdir('spill')

suites += {
  'policy': {
    'sources': files(
      'audit_test.cpp',
      'decoders_test.cpp',
      'eviction_bars_test.cpp',
      'favourites_test.cpp',
      'frame_slots_test.cpp',
      'governor_test.cpp',
      'policy_test.cpp',
      'product_policy_test.cpp',
      'region_test.cpp',
      'replay.cpp',
      'replay_test.cpp',
      'victim_order_test.cpp',
      'waiting_test.cpp',
      'worker_pool_test.cpp',
    ),
    'dependencies': [uffd_dep],
  },
  'pager': {
    'sources': files(
      'heap_test.cpp',
      'lease_test.cpp',
      'model_test.cpp',
      'server_test.cpp',
      'sharing_test.cpp',
      'shortage_test.cpp',
      'stress_test.cpp',
      'supply_test.cpp',
    ),
    'dependencies': [
      uffd_dep,
      declare_dependency(link_args: '-Wl,--wrap=pread64,--wrap=pwrite64'),
    ],
  },
}
