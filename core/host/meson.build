core_sources += files(
  'cgroups.cpp',
  'cores.cpp',
  'memory_facts.cpp',
  'numa.cpp',
  'pressure.cpp',
  'settings.cpp',
)
