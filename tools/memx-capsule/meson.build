memx_capsule = executable(
  'memx-capsule',
  files('build.cpp', 'extract.cpp', 'info.cpp', 'main.cpp', 'scan.cpp', 'verify.cpp'),
  dependencies: [capsule_dep, memx_dep, dependency('CLI11')],
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
