uffd_sources += files(
  'alarm.cpp',
  'allotment.cpp',
  'idle_sweep.cpp',
  'map_relief.cpp',
  'prober.cpp',
  'reclaimer.cpp',
  'recycler.cpp',
  'spiller.cpp',
  'upkeep.cpp',
  'victims.cpp',
)
