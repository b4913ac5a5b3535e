guard_plugin = shared_module('guard_plugin', 'plugin.c')
guard_preload = shared_module('guard_preload', 'preload.c', dependencies: cxx.find_library('dl'))
guard_host = executable('guard_host', 'host.c', dependencies: memx_dep, link_args: '-no-pie')

suites += {
  'guard': {
    'sources': files(
      'descriptors_test.cpp',
      'memory_test.cpp',
      'rebinding_test.cpp',
      'signals_test.cpp',
      'transfers_test.cpp',
    ),
    'dependencies': [memx_dep, capsule_dep, cxx.find_library('dl'), cxx.find_library('rt')],
    'depends': [guard_plugin, guard_preload, guard_host],
    'env': {
      'MEMX_TEST_PLUGIN': guard_plugin.full_path(),
      'MEMX_TEST_PRELOAD': guard_preload.full_path(),
      'MEMX_TEST_HOST': guard_host.full_path(),
    },
  },
}
