subdir('fake')

suites += {
  'gpu': {
    'sources': files('vbar_test.cpp'),
    'dependencies': [gpu_dep, fake_cuda_dep],
  },
}
