executable('memx-footprint', 'footprint.cpp', dependencies: [memx_dep, bench_support_dep])

executable(
  'memx-bench',
  files(
    'codec_bench.cpp',
    'compare.cpp',
    'container_bench.cpp',
    'files.cpp',
    'heap_bench.cpp',
    'memory_bench.cpp',
    'model_bench.cpp',
    'multiply_bench.cpp',
    'open_bench.cpp',
    'reads_bench.cpp',
    'scaling/team.cpp',
    'tool_bench.cpp',
    'watch_bench.cpp',
    'weights.cpp',
  ),
  cpp_args: '-DMEMX_TOP="@0@"'.format(memx_top.full_path()),
  dependencies: [
    bench_support_dep,
    memx_dep,
    support_dep,
    uffd_dep,
    dependency('benchmark'),
    cxx.find_library('benchmark_main'),
  ],
)

# Apart, since its children must be the first to start memx.
executable(
  'memx-guard-bench',
  files('compare.cpp', 'files.cpp', 'guard_bench.cpp'),
  dependencies: [
    memx_dep,
    capsule_dep,
    support_dep,
    dependency('benchmark'),
    cxx.find_library('benchmark_main'),
    cxx.find_library('dl'),
  ],
)

# Apart, since it replaces the C library's calls for locks.
executable(
  'memx-lock-bench',
  files('files.cpp', 'lock_bench.cpp', 'lock_times.cpp'),
  export_dynamic: true,
  dependencies: [
    memx_dep,
    support_dep,
    uffd_dep,
    dependency('benchmark'),
    cxx.find_library('benchmark_main'),
    cxx.find_library('dl'),
  ],
)

shared_module('memx_bench', 'native.cpp', dependencies: bench_support_dep)
shared_module('llama_meter', 'llama_meter.cpp', dependencies: cxx.find_library('dl'))

# Without Google Benchmark, so that it runs wherever the library does.
memx_scaling = executable(
  'memx-scaling',
  files('scaling.cpp', 'scaling/team.cpp', 'scaling/workload.cpp'),
  dependencies: [memx_dep, core_dep],
)

# Declared here because tests/ is read before the program is known.
test(
  'scaling',
  executable(
    'scaling_test',
    '../tests/bench/scaling_test.cpp',
    dependencies: gtest_needs + [capsule_dep],
    override_options: ['optimization=1'],
  ),
  protocol: 'gtest',
  timeout: 120,
  depends: memx_scaling,
  env: {'MEMX_SCALING': memx_scaling.full_path(), 'TSAN_OPTIONS': tsan_options},
)
