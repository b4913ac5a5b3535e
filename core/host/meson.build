core_sources += files(
  'cgroups.cpp',
  'memory_facts.cpp',
  'numa.cpp',
  'pressure.cpp',
  'settings.cpp',
)
