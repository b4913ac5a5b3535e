fake_runtime = shared_library('fake_cudart', 'runtime.cpp')

# PyTorch's builds bind their imports at the first call, or at once and into read-only memory.
foreach binding : ['lazy', 'now']
  c10 = shared_module(
    'c10_cuda_' + binding,
    'c10_cuda.cpp',
    link_with: fake_runtime,
    link_args: ['-Wl,-z,relro,-z,' + binding, '-Wl,-soname,libc10_cuda.so'],
  )
  suites += {
    'gpu_torch_' + binding: {
      'sources': files('segments_test.cpp'),
      'dependencies': [memx_dep, capsule_dep, fake_cuda_dep],
      'depends': [c10],
      'env': {'MEMX_TEST_C10': c10.full_path()},
    },
  }
endforeach
