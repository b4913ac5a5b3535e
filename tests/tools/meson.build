suites += {
  'memx_capsule': {
    'sources': files(
      'capsule_doctor_test.cpp',
      'capsule_outputs_test.cpp',
      'capsule_plan_test.cpp',
      'memx_capsule_test.cpp',
    ),
    'dependencies': [capsule_dep],
    'depends': [memx_capsule],
    'env': {'MEMX_CAPSULE': memx_capsule.full_path()},
  },
}
subdir('memx-top')
