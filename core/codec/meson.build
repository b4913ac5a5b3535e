core_sources += files(
  'bf16_to_fp16.cpp',
  'codec.cpp',
  'decoder.cpp',
  'encoder.cpp',
  'general.cpp',
  'kernels.cpp',
  'kernels_portable.cpp',
  'packed.cpp',
  'plane_decoder.cpp',
  'plane_encoder.cpp',
  'sample.cpp',
  'sparse.cpp',
  'tiers.cpp',
)
if host_machine.cpu_family() == 'x86_64'
  core_sources += files('kernels_avx2.cpp', 'kernels_avx512.cpp')
elif host_machine.cpu_family() == 'aarch64'
  core_sources += files('kernels_neon.cpp')
endif
