suites += {
  'capsule': {
    'sources': files(
      'build_test.cpp',
      'damage_test.cpp',
      'layout_test.cpp',
      'models.cpp',
      'safetensors_test.cpp',
      'writer_test.cpp',
    ),
    'dependencies': [capsule_dep],
  },
}
subdir('io')
