subdir('support')

gtest_needs = [
  support_dep,
  dependency('gtest', main: true),
  dependency('gmock'),
  cxx.find_library('rapidcheck'),
]
quiet_forks = static_library('quiet_forks', 'support/quiet_forks.cpp', dependencies: core_dep)
if get_option('b_sanitize').contains('address')
  gtest_needs += declare_dependency(link_whole: quiet_forks)
endif

in_container = executable('in-container', 'support/in_container.cpp', dependencies: [support_dep])

# Each folder adds its programs: name -> {sources, dependencies, and optionally env and depends}.
suites = {}
subdir('core')
subdir('capsule')
subdir('uffd')
subdir('gpu')
subdir('lib')
subdir('guard')
subdir('run')
subdir('tools')
subdir('python')
subdir('guest')
subdir('fuzz')
subdir('faults')

tsan_options = 'die_after_fork=0'
subdir('soak')

# These need no privilege and start no pager, ring or memory policy, so .ci/run runs them only once.
same_in_container = ['codec', 'core', 'gpu_decode', 'multiply', 'watch']

foreach name, suite : suites
  program = executable(
    name + '_test',
    suite['sources'],
    dependencies: gtest_needs + suite['dependencies'],
    # Tests gain nothing from -O3 and take twice as long to compile with it.
    override_options: ['optimization=1'],
  )
  test(
    name,
    program,
    protocol: 'gtest',
    suite: name in same_in_container ? 'same-in-container' : '',
    timeout: 600,
    depends: suite.get('depends', []),
    env: {
      'MEMX_TEST_SOURCES': meson.current_source_dir(),
      'RC_PARAMS': 'seed=20261225',
      'TSAN_OPTIONS': tsan_options,
    } + suite.get('env', {}),
  )
endforeach
