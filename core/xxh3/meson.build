core_sources += files('widths.cpp')
if host_machine.cpu_family() == 'x86_64'
  core_sources += files('avx2.cpp', 'avx512.cpp')
endif
