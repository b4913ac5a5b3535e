large_pages = shared_module('large_pages', 'large_pages.cpp', dependencies: cxx.find_library('dl'))

suites += {
  'memx_capsule': {
    'sources': files(
      'capsule_doctor_test.cpp',
      'capsule_outputs_test.cpp',
      'capsule_plan_test.cpp',
      'memx_capsule_test.cpp',
    ),
    'dependencies': [capsule_dep],
    'depends': [memx_capsule, large_pages],
    'env': {'MEMX_CAPSULE': memx_capsule.full_path(), 'MEMX_TEST_LARGE_PAGES': large_pages.full_path()},
  },
}
subdir('memx-top')
suites += {
  'gpu_check': {
    'sources': files('memx_gpu_check_test.cpp'),
    'dependencies': [],
    'depends': [memx_gpu_check, fake_kernel_lib],
    'env': {
      'MEMX_GPU_CHECK': memx_gpu_check.full_path(),
      'MEMX_TEST_FAKE_KERNEL': fake_kernel_lib.full_path(),
    },
  },
}
