# Holds its own copy of the pager and the GPU layer, so that it runs without libmemx_runtime.
memx_gpu_check = executable(
  'memx-gpu-check',
  files('bytes.cpp', 'generate.cpp', 'main.cpp', 'speed.cpp'),
  dependencies: [gpu_dep, outside['CLI11']],
  install: true,
)
install_man('memx-gpu-check.1')
