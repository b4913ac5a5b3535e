suites += {
  'memx_capsule': {
    'sources': files('memx_capsule_test.cpp'),
    'dependencies': [],
    'depends': [memx_capsule],
    'env': {'MEMX_CAPSULE': memx_capsule.full_path()},
  },
}
subdir('memx-top')
