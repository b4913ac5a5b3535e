subdir('codec')
subdir('host')
subdir('io')
subdir('multiply')
subdir('pool')
subdir('ram')
subdir('watch')

suites += {
  'core': {
    'sources': files('checksum_test.cpp', 'descriptor_test.cpp', 'poller_test.cpp', 'status_test.cpp'),
    'dependencies': [core_dep, dependency('libxxhash')],
  },
}
