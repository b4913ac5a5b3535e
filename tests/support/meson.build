support_dep = declare_dependency(
  link_with: static_library(
    'memx_test_support',
    files('scratch_dir.cpp', 'seccomp.cpp', 'weights.cpp'),
    dependencies: [core_dep, dependency('gtest')],
  ),
  dependencies: core_dep,
)
