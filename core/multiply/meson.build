core_sources += files('kernels.cpp', 'multiplier.cpp', 'reference.cpp')
if host_machine.cpu_family() == 'x86_64'
  core_sources += files('kernels_avx2.cpp', 'kernels_avx512.cpp', 'kernels_avx512_bf16.cpp')
elif host_machine.cpu_family() == 'aarch64'
  core_sources += files('kernels_neon.cpp')
endif
