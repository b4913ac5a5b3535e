emulated_kernel_dep = declare_dependency(
  link_with: static_library('emulated_kernel', 'emulated_kernel.cpp', dependencies: core_dep),
)

suites += {
  'gpu_decode': {
    'sources': files(
      '../../core/codec/packed_pages.cpp',
      '../../core/codec/pages.cpp',
      'kernel_test.cpp',
    ),
    'dependencies': [gpu_dep, emulated_kernel_dep],
  },
}

fake_kernel_lib = shared_library(
  'fake_decode_kernel',
  'fake_kernel.cpp',
  dependencies: [core_dep, emulated_kernel_dep, fake_cuda_dep],
)
fake_kernel_dep = declare_dependency(link_with: fake_kernel_lib, dependencies: fake_cuda_dep)
