bench_sources = files('codec_bench.cpp', 'compare.cpp')

executable(
  'memx-bench',
  bench_sources,
  dependencies: [
    support_dep,
    dependency('benchmark'),
    cxx.find_library('benchmark_main'),
    dependency('nlohmann_json'),
  ],
)
