gpu_sources = files(
  'context.cpp',
  'cuda_abi_check.cpp',
  'device.cpp',
  'driver.cpp',
  'pinned.cpp',
  'reservation.cpp',
  'staging.cpp',
  'stream.cpp',
  'transfers.cpp',
  'vbar.cpp',
  'vram.cpp',
  'watermarks.cpp',
)
subdir('decode')
subdir('feed')

gpu_needs = [uffd_dep, cxx.find_library('dl', required: false)]
gpu_dep = declare_dependency(
  link_with: static_library(
    'memx_gpu',
    gpu_sources,
    dependencies: gpu_needs,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: gpu_needs,
)
