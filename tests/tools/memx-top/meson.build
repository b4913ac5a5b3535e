fake_nvml = shared_module('nvidia-ml', 'fake_nvml.cpp', name_suffix: 'so.1')

suites += {
  'memx_top': {
    'sources': files('diagnosis_test.cpp', 'machine_test.cpp', 'publisher_test.cpp', 'screen_test.cpp'),
    'dependencies': [top_dep, memx_dep, uffd_dep],
  },
}
