memx_capsule = executable(
  'memx-capsule',
  files('build.cpp', 'extract.cpp', 'info.cpp', 'main.cpp', 'verify.cpp'),
  dependencies: [capsule_dep, dependency('CLI11')],
  install: true,
)
