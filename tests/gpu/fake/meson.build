# libcuda.so.1. dlopen finds it by that name in a program that is linked to it.
fake_cuda_lib = shared_library(
  'cuda',
  files('calls.cpp', 'for_python.cpp', 'memory.cpp', 'streams.cpp', 'work.cpp'),
  include_directories: root_include,
  dependencies: [dependency('fmt'), dependency('threads')],
  gnu_symbol_visibility: 'hidden',
  # Or it could run a test's copy of a template, whose allocations the test makes fail.
  link_args: '-Wl,-Bsymbolic-functions',
  override_options: ['optimization=1'],
  soversion: 1,
)
fake_cuda_dep = declare_dependency(link_with: fake_cuda_lib, include_directories: root_include)
