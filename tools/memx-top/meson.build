# All but the terminal, so that tests can call it.
top_dep = declare_dependency(
  link_with: static_library(
    'memx_top',
    files(
      'area_panel.cpp',
      'bars.cpp',
      'diagnosis.cpp',
      'help_panel.cpp',
      'json.cpp',
      'line.cpp',
      'machine.cpp',
      'machine_panel.cpp',
      'nvml.cpp',
      'process_panel.cpp',
      'prometheus.cpp',
      'rates.cpp',
      'sampler.cpp',
      'screen.cpp',
      'table.cpp',
      'view.cpp',
    ),
    dependencies: [capsule_dep, outside['nlohmann_json']],
  ),
  dependencies: [capsule_dep, cxx.find_library('dl', required: false)],
)

top_needs = [top_dep, outside['CLI11'], outside['ncursesw']]
memx_top = executable(
  'memx-top',
  files('main.cpp', 'terminal.cpp'),
  dependencies: top_needs,
  install: true,
)
install_man('memx-top.1')
