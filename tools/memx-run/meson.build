memx_run = executable(
  'memx-run',
  files(
    'arguments.cpp',
    'environment.cpp',
    'main.cpp',
    'models.cpp',
    'program.cpp',
    'report.cpp',
    'supervisor.cpp',
  ),
  cpp_args: '-DMEMX_LIBDIR="@0@"'.format(get_option('libdir')),
  dependencies: [capsule_dep, outside['CLI11']],
  install: true,
)
install_man('memx-run.1')
