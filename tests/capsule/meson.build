suites += {
  'capsule': {
    'sources': files(
      'build_test.cpp',
      'damage_test.cpp',
      'duplicates_test.cpp',
      'golden_test.cpp',
      'index_cache_test.cpp',
      'layout_test.cpp',
      'models.cpp',
      'pending_file_test.cpp',
      'safetensors_test.cpp',
      'source_test.cpp',
      'use_order_test.cpp',
      'writer_test.cpp',
    ),
    'dependencies': [capsule_dep, declare_dependency(link_args: '-Wl,--wrap=access')],
  },
}
