sanitizers = get_option('b_sanitize')
suites += {
  'api': {
    'sources': files(
      'bench_support_test.cpp',
      'model_files_test.cpp',
      'model_test.cpp',
      'process_test.cpp',
      'writer_test.cpp',
    ),
    'dependencies': [memx_dep, bench_support_dep],
  },
  'installed': {
    'sources': files('installed_test.cpp'),
    'dependencies': [memx_dep, capsule_dep],
    'depends': [memx_lib, memx_capsule, demo],
    'env': {
      'MEMX_TEST_BUILD': meson.project_build_root(),
      'MEMX_TEST_BINDIR': get_option('prefix') / get_option('bindir'),
      'MEMX_TEST_LIBDIR': get_option('prefix') / get_option('libdir'),
      'MEMX_TEST_CC': ' '.join(meson.get_compiler('c').cmd_array()),
      'MEMX_TEST_CXX': ' '.join(cxx.cmd_array()),
      'MEMX_TEST_FLAGS': sanitizers == 'none' ? '' : '-fsanitize=@0@'.format(sanitizers),
    },
  },
}
suites += {'ram': {'sources': files('ram_test.cpp'), 'dependencies': [memx_dep, capsule_dep]}}
suites += {
  'fork': {'sources': files('fork_test.cpp', 'signal_test.cpp'), 'dependencies': [memx_dep, capsule_dep]},
}
suites += {
  'multiply_api': {
    'sources': files('multiply_test.cpp'),
    'dependencies': [memx_dep, capsule_dep],
    'depends': [decode_layers, demo_multiply],
    'env': {
      'MEMX_TEST_DECODE_LAYERS': decode_layers.full_path(),
      'MEMX_TEST_DEMO': demo_multiply.full_path(),
    },
  },
}
suites += {'workers': {'sources': files('workers_test.cpp'), 'dependencies': [memx_dep, capsule_dep]}}
suites += {'limits': {'sources': files('limits_test.cpp'), 'dependencies': [memx_dep, capsule_dep]}}
suites += {
  'changed_file': {'sources': files('changed_file_test.cpp'), 'dependencies': [memx_dep, capsule_dep]},
}
subdir('runtime')
subdir('allocator')
