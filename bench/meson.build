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
    'open_bench.cpp',
    'tool_bench.cpp',
    'watch_bench.cpp',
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

shared_module('memx_bench', 'native.cpp', dependencies: bench_support_dep)
