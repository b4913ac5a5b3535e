support_dep = declare_dependency(
  link_with: static_library(
    'memx_test_support',
    files('scratch_dir.cpp', 'weights.cpp'),
    dependencies: core_dep,
  ),
  dependencies: core_dep,
)
